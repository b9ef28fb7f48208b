// `softpick`: w_j = max(e^(s_j) − 1, 0) / (Σ |e^s − 1| + 1e-6)
#pragma once

#include "kernels/math/rule_table.h"
#include "ops/attention/core/part.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace tacet::internal::softpick_base {

inline Tensor reference(const AttentionCall&, const Tensor& scores, const Tensor& seen) {
  const Tensor s = seen * scores;
  const Tensor row_max = detach(relu(amax(s, -1)));
  const Tensor excess = exp(s - row_max) - exp(-row_max);
  return relu(excess) / (sum(abs(excess), -1) + 1e-6 * exp(-row_max));
}

inline Base describe() {
  Base base = dot_product_base("softpick", "rectified softmax whose rows need not sum to 1");
  base.on_rule = [](const AttentionCall&, RuleInputs& rule) {
    rule.index = kernels::rule_index<kernels::RectifiedSoftmax<float>>;
  };
  base.reference = reference;
  return base;
}

}  // namespace tacet::internal::softpick_base
