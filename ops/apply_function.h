// Internal: any line of the table of elementwise functions, on tensors.
#pragma once

#include "kernels/math/functions.h"
#include "ops/elementwise.h"

namespace tacet::internal {

/// function(a, b, c), with no gradient. The operands broadcast, and messages begin with `op`.
Tensor apply_function(const char* op, kernels::Op function, const Operand& a, const Operand& b = 0.0,
                      const Operand& c = 0.0);

}  // namespace tacet::internal
