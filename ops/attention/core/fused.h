// Internal: the op around the tiled kernels, which never hold a Tq × Tk matrix.
#pragma once

#include "ops/attention/core/call.h"

namespace tacet::internal {

/// What the base and the parts ask of the kernels.
RuleInputs choose_rule(const AttentionCall& call);

/// Set when a call of this thread allows `f16_products`, but their kernels cannot be compiled or loaded. It
/// says why. That call is right all the same, on the far slower f32 kernels, so the caller should only warn.
std::string& f16_failure();

/// y: [B, H, Tq, Dv]
Tensor run_rule(const AttentionCall& call, const RuleInputs& rule);

/// For a rule that `searches`, what it found in each row: [B, H, Tq, 1]. Backward takes that result's
/// gradient in dy's place.
Tensor run_search(const AttentionCall& call, const RuleInputs& rule);

}  // namespace tacet::internal
