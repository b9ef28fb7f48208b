// `pn`: power norm with the peak-silence gate. Its rule is kernels/math/rules/power_norm.h.
//   u = max(s, 0),   m = max u,   w_j = m/(m + γ) · u_j^p / (Σ u^p + 1e-12)
#pragma once

#include "kernels/math/rule_table.h"
#include "ops/attention/core/part.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace tacet::internal::pn_base {

inline Tensor reference(const AttentionCall& call, const Tensor& scores, const Tensor& seen) {
  const Operand p = call.learned.contains("p") ? Operand(call.learned.at("p")) : call.variant.number("p");
  const double gamma = call.variant.number("gamma");
  const Tensor u = seen * relu(scores);
  const Tensor row_max = amax(u, -1);
  const Tensor unit = detach(maximum(row_max, 1));  // cancels in the fraction, and keeps the powers finite
  const Tensor raised = pow(u / unit, p);
  const Tensor weights = raised / (sum(raised, -1) + 1e-12 * pow(1 / unit, p));
  return gamma > 0 ? weights * (row_max / (row_max + gamma)) : weights;
}

inline void choose_power_norm(const AttentionCall& call, RuleInputs& rule) {
  using kernels::PowerNorm, kernels::rule_index;
  const double p = call.variant.number("p");
  const bool is_rising = call.learned.contains("p");
  const bool is_usual = p == 10 && !call.presence && !is_rising;
  rule.index = is_usual ? rule_index<PowerNorm<float, true>> : rule_index<PowerNorm<float, false>>;
  rule.settings.option[kernels::pn_gamma] = call.variant.number("gamma");
  if (is_rising) {
    rule.head_values = call.learned.at("p");
  } else {
    rule.settings.option[kernels::pn_power] = p;
  }
}

/// The option `warm`: p rises in a straight line from 2 to its set value.
inline OptionSchedule rising_power(const Variant& variant) {
  const double p = variant.number("p");
  const double steps = variant.number("warm");
  return {.option = "p", .steps = static_cast<Index>(steps), .value_at = [=](Index step) {
            return 2 + (p - 2) * static_cast<double>(step) / steps;
          }};
}

inline Base describe() {
  Base base = dot_product_base("pn", "power norm with the peak-silence gate");
  base.takes_presence = true;
  base.options.push_back({.name = "p", .summary = "the power", .preset = 10, .low = 1, .high = 1000});
  base.options.push_back({.name = "gamma",
                          .summary = "the peak that half opens the gate; 0: no gate",
                          .preset = 0.5,
                          .high = 1e6});
  base.options.push_back({.name = "warm",
                          .summary = "steps over which p rises from 2",
                          .high = 1e9,
                          .whole = true,
                          .only_in_model = true});
  base.on_rule = choose_power_norm;
  base.reference = reference;
  base.schedule = rising_power;
  return base;
}

}  // namespace tacet::internal::pn_base
