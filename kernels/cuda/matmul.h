// Dense products, by cuBLASLt.
#pragma once

#include "kernels/backend.h"

namespace tacet::kernels::cuda {

void launch_matmul(const Matmul& product, const Scratch& scratch);

}  // namespace tacet::kernels::cuda
