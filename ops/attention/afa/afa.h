// Internal: Adaptive Filter Attention.
#pragma once

#include "ops/attention/core/part.h"

namespace tacet::internal {

Base describe_afa();

/// Rotates q, k and v into the rotating frame, estimates the state there, rotates it back and forms the
/// output. That may have the wide type.
Tensor adaptive_filter_attention(AttentionCall& call);
/// The sum of each row's weights A·E.
Tensor adaptive_filter_masses(AttentionCall& call);

/// E and Σ, as [·, H, C, ·, ·]. C counts the softmaxes of a head: 1, d for `tensor`, or 2 for `radial`, whose
/// two share one E.
struct Ageing {
  Tensor decay, variance;
};

/// What the learned tensors make of a measurement that is `lag` old. `lag` broadcasts to [·, 1, 1, ·, ·].
Ageing ageing_at(const std::map<std::string, Tensor>& learned, const Tensor& lag);

/// Whether the variant folds the tokens into one state. It then has no weights, and takes no mask, window or
/// view of the future.
bool is_scan(const Variant& variant);

}  // namespace tacet::internal
