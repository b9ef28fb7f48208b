// Internal: rotations, for `rope` and for AFA's rotating frame. Channel c is x[2c] + i·x[2c + 1].
#pragma once

#include "ops/attention/core/call.h"

namespace tacet::internal {

/// e^(i·time·speed) for the call's keys, as [B or 1, H or 1, Tk, width].
/// `speed` is [H, 1, width/2] and gets a gradient; if undefined, the speeds are those of `rope`.
Tensor rotation_table(const AttentionCall& call, const Tensor& speed, Index width);

/// x·rotations for sign 1, and x·conj(rotations), which rotates back, for sign −1.
/// `rotations` broadcasts to x: [B, H, T, D].
Tensor rotate(const Tensor& x, const Tensor& rotations, int sign = 1);

}  // namespace tacet::internal
