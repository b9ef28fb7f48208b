// The network over MPI. MPI's default error handler ends the whole job, so no call's result needs checking.
#include "kernels/ranks/network.h"

#include <mpi.h>

#include <algorithm>

namespace tacet::kernels {
namespace {

class MpiNetwork final : public Network {
 public:
  MpiNetwork() {
    MPI_Initialized(&started_by_caller_);
    int thread_level = 0;
    if (started_by_caller_ == 0) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &thread_level);
    MPI_Comm_dup(MPI_COMM_WORLD, &world_);
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &ranks_);
  }
  ~MpiNetwork() override {
    if (started_by_caller_ == 0) MPI_Finalize();
  }
  MpiNetwork(const MpiNetwork&) = delete;
  MpiNetwork& operator=(const MpiNetwork&) = delete;

  int rank() const override { return rank_; }
  int ranks() const override { return ranks_; }

  int highest(int value) override {
    int ended = 0;  // a program that started MPI itself also ends it, before our last word at exit
    MPI_Finalized(&ended);
    if (ended == 0) MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, world_);
    return value;
  }

  void broadcast(void* data, int bytes) override { MPI_Bcast(data, bytes, MPI_BYTE, 0, world_); }

  void average(void* values, Index count, DType dtype) override {
    if (dtype == DType::f64) return average_as(static_cast<double*>(values), count, MPI_DOUBLE);
    average_as(static_cast<float*>(values), count, MPI_FLOAT);
  }

 private:
  template <class Real>
  void average_as(Real* values, Index count, MPI_Datatype type) {
    constexpr Index piece = Index{1} << 28;  // MPI counts in int
    for (Index first = 0; first < count; first += piece)
      MPI_Allreduce(MPI_IN_PLACE, values + first, static_cast<int>(std::min(piece, count - first)), type,
                    MPI_SUM, world_);
    for (Index i = 0; i < count; ++i) values[i] /= static_cast<Real>(ranks_);
  }

  MPI_Comm world_ = MPI_COMM_NULL;
  int started_by_caller_ = 0, rank_ = 0, ranks_ = 1;
};

}  // namespace

std::unique_ptr<Network> join_network() { return std::make_unique<MpiNetwork>(); }

}  // namespace tacet::kernels
