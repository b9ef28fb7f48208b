#include "engine/distributed/ranks.h"

#include "engine/check.h"
#include "engine/device.h"
#include "kernels/ranks/network.h"

namespace tacet {
namespace {

/// What a rank says when all meet. The highest word is the one that all hear.
enum class Vote { no, yes, leaving };

/// Every exchange begins with a vote, and so does a rank's exit. A rank that stops early, for any reason,
/// thereby meets the others at their next exchange and tells them.
class RankGroup {
 public:
  RankGroup() {
    const int launched = kernels::find_launch().ranks;
    if (launched == 1) return;
    network_ = kernels::join_network();
    require(network_ != nullptr,
            "started as {} ranks, but this build has no MPI; install OpenMPI and rebuild, or run one process",
            launched);
    require(
        network_->ranks() == launched,
        "the launcher started {} ranks but MPI sees {}; use the mpirun of the MPI that built this program",
        launched, network_->ranks());
  }
  ~RankGroup() {
    if (network_ && !broken_) network_->highest(static_cast<int>(Vote::leaving));
  }
  RankGroup(const RankGroup&) = delete;
  RankGroup& operator=(const RankGroup&) = delete;

  /// Null for a process on its own.
  kernels::Network* network() const { return network_.get(); }

  Vote vote(Vote mine) {
    if (!network_) return mine;
    const Vote heard = broken_ ? Vote::leaving : static_cast<Vote>(network_->highest(static_cast<int>(mine)));
    broken_ = heard == Vote::leaving;
    require(!broken_, "rank {} stops because another rank did; see that rank's message", network_->rank());
    return heard;
  }

 private:
  std::unique_ptr<kernels::Network> network_;
  bool broken_ = false;
};

RankGroup& rank_group() {
  static RankGroup group;
  return group;
}

}  // namespace

int this_rank() { return rank_group().network() ? rank_group().network()->rank() : 0; }

int rank_count() { return rank_group().network() ? rank_group().network()->ranks() : 1; }

bool any_rank(bool says_so) { return rank_group().vote(says_so ? Vote::yes : Vote::no) == Vote::yes; }

void wait_for_ranks() { rank_group().vote(Vote::no); }

void average_over_ranks(const Tensor& tensor) {
  require(tensor && tensor.is_contiguous() && tensor.dtype() == wide(tensor.dtype()),
          "average_over_ranks: needs a contiguous tensor of f32 or f64");
  kernels::Network* network = rank_group().network();
  if (network == nullptr) return;
  wait_for_ranks();
  tensor.mark_written();
  if (tensor.device() == Device::cpu) return network->average(tensor.data(), tensor.count(), tensor.dtype());

  synchronize(Device::cuda);
  if (kernels::average_between_gpus(*network, tensor.data(), tensor.count(), tensor.dtype())) return;
  const Tensor on_host = tensor.copy(tensor.dtype(), Device::cpu);
  network->average(on_host.data(), on_host.count(), on_host.dtype());
  tensor.assign(on_host);
}

}  // namespace tacet
