// Internal: the formulas that fit the GPU's tiled kernels, which see each key once and remember one sum and
// one maximum.
#pragma once

#include "ops/formula/language/formula.h"

namespace tacet::internal::formula {

/// The inputs that stand for what the kernel remembers; see Values in kernels/math/formula/printed_rule.h.
enum RowInput : int { ranked_input = -1, shift_input = -2, row_max_input = -3, row_sum_input = -4 };

/// The weight taken apart, as   outer · factor(row_sum, row_max) · weight
struct OnePass {
  std::string obstacle;  // why that cannot be done. The rest means something only if this is empty.

  Formula formula;     // with more nodes
  Id outer = no_node;  // a query's own value, by which the tape multiplies y
  std::vector<Id> head_values, query_values, key_values;  // which the rule takes as inputs
  std::string printed;                                    // the C++ of its struct `Printed`

  explicit OnePass(const Formula& whole);
};

}  // namespace tacet::internal::formula
