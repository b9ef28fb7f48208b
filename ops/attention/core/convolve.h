// Internal: short causal filters along time.
#pragma once

#include "engine/tensor.h"

namespace tacet::internal {

/// y[t] = Σ taps[n]·x[t − n], with zeros before the start of t's document.
/// x is [B, H, T, D], and `taps` is [count] or [H, 1, count]; both get a gradient. `documents` is optional,
/// as Masking has them. If `rest` is given, it gets what the rounding of y lost.
Tensor convolve(const Tensor& x, const Tensor& taps, const Tensor& documents, const Tensor& rest = {});

}  // namespace tacet::internal
