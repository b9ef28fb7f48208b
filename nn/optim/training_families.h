// The first-use check (ops/check/first_use.h) of what only training uses. Each function throws WrongGpu if a
// family of kernels differs from the CPU, and does nothing for the CPU itself.
#pragma once

#include "kernels/types.h"

namespace tacet::internal {

void require_right_optimisers(Device device);
void require_right_graphs(Device device, DType dtype);

}  // namespace tacet::internal
