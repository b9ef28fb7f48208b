// Internal: a vector formula's values, their shapes and its backward pass, as lines to read.
#pragma once

#include "ops/formula/language/explanation.h"
#include "ops/formula/vectors/definition.h"

namespace tacet::internal::formula {

struct VectorExplanation : Explanation {
  /// Of each input, and each value that has a line: its name, and a shape such as `[B, H, T, 32]`.
  std::vector<std::pair<std::string, std::string>> shapes;
};

VectorExplanation explain(const VectorPlan& plan);

}  // namespace tacet::internal::formula
