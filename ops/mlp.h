// Internal: a narrow MLP as one call of attention. Each hidden unit is a key, its input weights, with a
// value, its output weights; GELU takes the place of softmax. The hidden layer, which is four times as wide
// as anything else in a block, then never reaches memory. That pays on a GPU, where a narrow model is bound
// by memory and launches.
#pragma once

#include "engine/tape.h"

namespace tacet::internal {

/// Whether there is a kernel for x's device, type and width.
bool can_fuse_mlp(const Tensor& x);

/// linear(gelu(linear(x, up, up_bias)), down, down_bias). The weights are f32, and either bias may be
/// undefined.
///   x: [..., width];  up: [units, width];  down: [width, units]
Tensor fused_mlp(const Tensor& x, const Tensor& up, const Tensor& up_bias, const Tensor& down,
                 const Tensor& down_bias);

}  // namespace tacet::internal
