// `c`: centres each row. s_j loses the mean of the scores that its query sees.
#pragma once

#include "kernels/math/rule_table.h"
#include "ops/attention/core/fused.h"
#include "ops/attention/core/part.h"
#include "ops/attention/reference/attention.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace tacet::internal::c_part {

/// The means take a pass of their own over the keys; see kernels/math/rules/mean_score.h.
inline void shift_by_mean(const AttentionCall& call, RuleInputs& rule) {
  if (rule.ignores_shift) return;
  AttentionCall counting = call;
  counting.v = Tensor::full(call.k.shape().with(3, 1), 1, call.k.dtype(), call.k.device());
  counting.options.dropout = {};
  rule.shift = run_search(
      counting, {.index = kernels::rule_index<kernels::MeanScore<float>>, .key_value = call.presence});
}

inline Tensor centred(const AttentionCall& call, const Tensor& scores) {
  const Tensor seen = seen_keys(call);
  return scores - sum(seen * scores, -1) / maximum(sum(seen, -1), 1e-12);
}

inline Part describe() {
  return {.name = "c",
          .summary = "subtracts each row's mean score",
          .on_rule = shift_by_mean,
          .on_scores = centred};
}

}  // namespace tacet::internal::c_part
