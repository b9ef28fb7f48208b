// Internal: writes a one-pass formula and its backward pass as C++, for kernels/math/formula/printed_rule.h.
#pragma once

#include "ops/formula/weights/kernel.h"
#include "ops/formula/weights/one_pass.h"

namespace tacet::internal::formula {

/// In the formula's graph. They are named as that header names them.
struct RuleNodes {
  Id ranked, weight, summand, factor;
  bool is_softmax, ignores_shift, reads_max;
};

/// Nothing of the user's text is in it: only numbers, and the operations of the graph.
std::string print_rule(const Graph& formula, const Kernel& kernel, const RuleNodes& nodes);

}  // namespace tacet::internal::formula
