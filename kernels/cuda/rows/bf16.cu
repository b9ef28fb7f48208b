#include "kernels/cuda/rows/launch.h"

namespace tacet::kernels::TACET_GPU {

void launch_bf16_rows(CudaStream stream, const void* tag, const void* kernel, const Grid& grid) {
  launch_rows_of<Bf16>(stream, tag, kernel, grid);
}

}  // namespace tacet::kernels::TACET_GPU
