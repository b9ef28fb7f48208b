// How the ranks of one launch exchange numbers. Every rank must make the same calls in the same order.
#pragma once

#include <memory>

#include "kernels/ranks/launch.h"
#include "kernels/types.h"

namespace tacet::kernels {

class Network {
 public:
  virtual ~Network() = default;

  virtual int rank() const = 0;
  virtual int ranks() const = 0;

  /// The highest `value` of any rank.
  virtual int highest(int value) = 0;
  /// Overwrites host memory with rank 0's.
  virtual void broadcast(void* data, int bytes) = 0;
  /// Overwrites f32 or f64 values in host memory with their mean over the ranks.
  virtual void average(void* values, Index count, DType dtype) = 0;
};

/// Defined in mpi/, or in no_mpi/, where it returns null. A process may join only once.
std::unique_ptr<Network> join_network();

/// `Network::average` for GPU memory, finished when it returns. Defined in nccl/ and no_nccl/.
/// False, on every rank, if the values must go through the host instead.
bool average_between_gpus(Network& network, void* values, Index count, DType dtype);

}  // namespace tacet::kernels
