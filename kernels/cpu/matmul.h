#pragma once

#include "kernels/backend.h"

namespace tacet::kernels {

/// Dense products, a block on each of our threads: through OpenBLAS, or target/multiply.cpp when small.
void cpu_matmul(const Matmul& product, const Scratch& scratch);

}  // namespace tacet::kernels
