// `sigmoid`: w_j = σ(s_j + bias). Its rule is kernels/math/rules/sigmoid.h.
#pragma once

#include "kernels/math/rule_table.h"
#include "ops/attention/core/part.h"
#include "ops/elementwise.h"

namespace tacet::internal::sigmoid_base {

inline Base describe() {
  Base base = dot_product_base("sigmoid", "a sigmoid of each score");
  base.options.push_back({.name = "bias",
                          .summary = "added to every score; try −ln(length)",
                          .preset = -4,
                          .low = -100,
                          .high = 100});
  base.on_rule = [](const AttentionCall& call, RuleInputs& rule) {
    rule.index = kernels::rule_index<kernels::Logistic<float>>;
    rule.settings.option[kernels::sigmoid_bias] = call.variant.number("bias");
  };
  base.reference = [](const AttentionCall& call, const Tensor& scores, const Tensor& seen) {
    return seen * sigmoid(scores + call.variant.number("bias"));
  };
  return base;
}

}  // namespace tacet::internal::sigmoid_base
