// Averages straight between the GPUs' memories, with NCCL.
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <stdexcept>
#include <string>

#include "kernels/ranks/network.h"

namespace tacet::kernels {
namespace {

void check_nccl(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(std::string("NCCL: ") + ncclGetErrorString(result));
}

/// Null, on every rank, if NCCL cannot join them; it refuses ranks that share a GPU, for one.
ncclComm_t connect_gpus(Network& network) {
  ncclUniqueId id{};
  const bool named = network.rank() != 0 || ncclGetUniqueId(&id) == ncclSuccess;
  if (network.highest(named ? 0 : 1) != 0) return nullptr;
  network.broadcast(&id, sizeof id);
  ncclComm_t gpus = nullptr;
  const bool joined = ncclCommInitRank(&gpus, network.ranks(), id, network.rank()) == ncclSuccess;
  return network.highest(joined ? 0 : 1) == 0 ? gpus : nullptr;
}

}  // namespace

bool average_between_gpus(Network& network, void* values, Index count, DType dtype) {
  static ncclComm_t gpus = connect_gpus(network);  // kept until exit, when CUDA may be gone already
  if (gpus == nullptr) return false;
  check_nccl(ncclAllReduce(values, values, count, dtype == DType::f64 ? ncclFloat64 : ncclFloat32, ncclAvg,
                           gpus, cudaStreamPerThread));
  const cudaError_t status = cudaStreamSynchronize(cudaStreamPerThread);
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
  return true;
}

}  // namespace tacet::kernels
