#include "kernels/backend.h"

namespace tacet::kernels {

GpuSearch open_gpu(std::optional<CudaStream>) {
  return {nullptr, "this build has no CUDA; rebuild with TACET_CUDA=1 ./run build"};
}

}  // namespace tacet::kernels
