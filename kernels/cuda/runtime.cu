#include "kernels/cuda/runtime.h"

#include <stdexcept>
#include <string>

namespace tacet::kernels::cuda {
namespace {

__global__ void do_nothing() {}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears it, if it can be cleared, so that the next launch is not blamed
  throw std::runtime_error(std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status));
}

bool has_code_for_card() {
  check(cudaFree(nullptr), "starting the GPU");  // so that no other trouble is blamed on the build
  const cudaError_t status =
      cudaLaunchKernel(reinterpret_cast<const void*>(do_nothing), 1, 1, nullptr, 0, nullptr);
  cudaGetLastError();
  return status == cudaSuccess;
}

int capability_of_code() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(do_nothing)),
        "asking about a kernel");
  return attributes.ptxVersion;
}

}  // namespace tacet::kernels::cuda
