// Dense products, by cuBLASLt; and by cuBLAS, where cuBLASLt has no algorithm.
#pragma once

#include "kernels/backend.h"

namespace tacet::kernels::cuda {

void launch_matmul(const Matmul& product, const Scratch& scratch);

std::size_t blas_version();

}  // namespace tacet::kernels::cuda
