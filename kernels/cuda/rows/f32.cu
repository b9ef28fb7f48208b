#include "kernels/cuda/rows/launch.h"

namespace tacet::kernels::TACET_GPU {

void launch_f32_rows(const void* tag, const void* kernel, const Grid& grid) {
  launch_rows_of<float>(tag, kernel, grid);
}

}  // namespace tacet::kernels::TACET_GPU
