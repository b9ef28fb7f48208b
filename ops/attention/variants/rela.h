// `rela`: rectified linear attention. w_j = max(s_j, 0), and the output is RMS-normalised.
#pragma once

#include "kernels/math/rule_table.h"
#include "ops/attention/core/part.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal::rela_base {

/// Divides each token's output by its root mean square over all heads.
inline Tensor normalise_tokens(const AttentionCall&, const Tensor& y) {
  const Tensor tokens = merge_heads(y);
  const Tensor factor = 1 / sqrt(dot(tokens, tokens) / static_cast<double>(tokens.size(2)) + 1e-6);
  const Shape by_token{y.size(0), y.size(2), y.size(1), y.size(3)};
  return transpose(reshape(cast(tokens * factor, y.dtype()), by_token), 1, 2);
}

inline Base describe() {
  Base base = dot_product_base("rela", "rectified scores, RMS-normalised output");
  base.on_rule = [](const AttentionCall&, RuleInputs& rule) {
    rule.index = kernels::rule_index<kernels::Rectified<float>>;
  };
  base.reference = [](const AttentionCall&, const Tensor& scores, const Tensor& seen) {
    return seen * relu(scores);
  };
  base.after = normalise_tokens;
  return base;
}

}  // namespace tacet::internal::rela_base
