// Internal: the forms of Adaptive Filter Attention, each an estimate of the state in the rotating frame.
// The call's q, k and v are already rotated, and have one head for each query head.
#pragma once

#include "kernels/math/rule.h"
#include "ops/attention/core/call.h"

namespace tacet::internal {

/// κ₀, κ₁ and λ of kernels/math/rules/adaptive_filter.h.
kernels::Settings robust_weight(const AttentionCall& call);

/// The named tensors side by side, each repeated to fill `channels`: [H, 1, names · channels].
Tensor packed_head_values(const AttentionCall& call, std::initializer_list<const char*> names,
                          Index channels);
/// The same for the six head values of kernels/math/rules/adaptive_filter.h.
Tensor filter_head_values(const AttentionCall& call, Index channels);

/// These two give the wide type: [B, H, Tq, D].
Tensor tensor_estimate(const AttentionCall& call);
Tensor recursive_estimate(const AttentionCall& call);

/// The reference for all four forms, from ordinary ops. It fills the trace. For `radial` it gives the two
/// means side by side.
Tensor reference_estimate(const AttentionCall& call);

}  // namespace tacet::internal
