// `entmax`, and `sparsemax`, its case α = 2.
//   w_j = max((α − 1)·s_j − θ, 0)^n,   n = 1/(α − 1),   θ such that the row sums to 1
#pragma once

#include "kernels/math/rule_table.h"
#include "ops/attention/core/part.h"
#include "ops/attention/variants/softmax.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace tacet::internal::entmax_bases {

/// Bisection finds θ. One Newton step on top of it changes no value, but carries θ's gradient.
inline Tensor entmax(const Tensor& scores, const Tensor& seen, double alpha) {
  if (alpha == 1) return softmax_bases::softmax_with_sink(scores, seen, kernels::hidden_score);
  const Tensor shown = where(seen > 0, (alpha - 1) * scores, kernels::hidden_score);
  const Tensor z = shown - detach(amax(shown, -1));
  const Tensor fixed = detach(z);
  const auto raised = [&](const Tensor& x, double power) {
    const Tensor inside = seen * (x > 0);
    return inside * pow(where(inside, x, 1), power);
  };
  const double n = 1 / (alpha - 1);
  Tensor theta = amax(fixed, -1) - 1;
  for (int halving = 1; halving <= (z.dtype() == DType::f64 ? 52 : 24); ++halving) {
    const Tensor higher = theta + std::ldexp(1.0, -halving);
    theta = where(sum(raised(fixed - higher, n), -1) > 1, higher, theta);
  }
  const Tensor slope = n * sum(raised(fixed - theta, n - 1), -1);
  const Tensor excess = sum(raised(z - theta, n), -1) - 1;
  return raised(z - theta - excess / where(slope > 0, slope, 1), n);
}

inline void choose_entmax(const AttentionCall& call, RuleInputs& rule, double alpha) {
  using kernels::Entmax, kernels::rule_index;
  if (alpha == 1) return softmax_bases::choose_softmax(call, rule, kernels::hidden_score);
  const bool is_usual = alpha == 1.5 || alpha == 2;
  rule.index = is_usual ? rule_index<Entmax<float, true>> : rule_index<Entmax<float, false>>;
  rule.settings.option[kernels::entmax_alpha] = alpha;
  rule.ignores_shift = true;
}

inline Base describe_sparsemax() {
  Base base = dot_product_base("sparsemax", "entmax with alpha = 2");
  base.on_rule = [](const AttentionCall& call, RuleInputs& rule) { choose_entmax(call, rule, 2); };
  base.reference = [](const AttentionCall&, const Tensor& scores, const Tensor& seen) {
    return entmax(scores, seen, 2);
  };
  return base;
}

inline Base describe_entmax() {
  Base base = dot_product_base("entmax", "sparse weights that sum to 1");
  base.options.push_back(
      {.name = "alpha", .summary = "1 is softmax, 2 is sparsemax", .preset = 1.5, .low = 1, .high = 2});
  base.on_rule = [](const AttentionCall& call, RuleInputs& rule) {
    choose_entmax(call, rule, call.variant.number("alpha"));
  };
  base.reference = [](const AttentionCall& call, const Tensor& scores, const Tensor& seen) {
    return entmax(scores, seen, call.variant.number("alpha"));
  };
  return base;
}

}  // namespace tacet::internal::entmax_bases
