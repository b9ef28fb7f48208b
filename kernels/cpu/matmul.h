#pragma once

#include "kernels/backend.h"

namespace tacet::kernels {

/// Dense products through OpenBLAS, one of its calls on each of our threads.
void cpu_matmul(const Matmul& product);

}  // namespace tacet::kernels
