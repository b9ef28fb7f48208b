// Internal: the op around the tiled kernels, which never hold a Tq × Tk matrix.
#pragma once

#include "kernels/math/rule.h"
#include "ops/attention/core/call.h"

namespace tacet::internal {

/// A rule and its inputs beyond the call's q, k and v; see kernels/attention.h. Each tensor is optional, has
/// the wide type, and may broadcast.
struct RuleInputs {
  int base;
  kernels::Settings settings;
  Tensor shift, query_value;  // [B, H, Tq, 1]
  Tensor key_value;           // [B, H, Tk, 1]
  Tensor head_values;         // [H, 1, Rule::head_values]
  Tensor threshold;           // [H] or [1]
};

/// y: [B, H, Tq, Dv]
Tensor run_rule(const AttentionCall& call, const RuleInputs& rule);

/// Any base of the table, with `c`, `tau` and presence.
Tensor fused_attention(const AttentionCall& call);

}  // namespace tacet::internal
