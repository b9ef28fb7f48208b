#include "ops/attention/afa.h"

#include "kernels/attention.h"
#include "ops/attention/fused.h"
#include "ops/attention/turn.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// κ₀, κ₁ and λ of kernels/math/rules/adaptive_filter.h.
kernels::Settings robust_weight(const AttentionCall& call) {
  const std::string weight = call.variant.word("weight");
  const double kappa = call.variant.number("kappa");
  if (weight != "student") return {.option = {0, 0, weight == "gauss" ? 1.0 : 0.0}};
  return {.option = {kappa > 0 ? kappa : 1, kappa > 0 ? 0 : 2 / static_cast<double>(call.width), 0}};
}

Tensor isotropic_estimate(const AttentionCall& call) {
  std::vector<Tensor> values;
  for (const char* name : {"mu", "process", "key_noise", "query_noise", "nu", "beta"})
    values.push_back(call.by_head(name));
  return run_rule(call, {kernels::adaptive_filter_rule,
                         robust_weight(call),
                         {},
                         dot(call.q, call.q),
                         dot(call.k, call.k),
                         concatenate(values, 2)});
}

}  // namespace

Tensor adaptive_filter_attention(AttentionCall& call) {
  // Each query head has its own speeds, so heads that share keys no longer do once these are turned.
  const Tensor turns = turn_table(call, call.by_head("omega"), call.width),
               own_turns = call.at_queries(turns);
  call.q = turn(call.q, own_turns, -1);
  call.k = call.with_history("k", turn(repeat_heads(call.k, call.heads()), turns, -1));
  call.v = call.with_history("v", turn(repeat_heads(call.v, call.heads()), turns, -1));
  call.time = call.with_history("time", call.time);
  return turn(isotropic_estimate(call), own_turns);
}

}  // namespace tacet::internal
