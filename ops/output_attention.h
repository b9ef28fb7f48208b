// Internal: the output layer and its cross-entropy, as attention. With p = softmax(x·weightᵀ),
//   dx_i = Σ_c p_ic·weight_c − weight_target      is attention from the tokens to the vocabulary, and
//   d_weight_c = Σ_i p_ic·x_i − Σ x of c's tokens   is attention from the vocabulary to the tokens.
// So two forward runs of the tiled kernel give the loss and both gradients, and no logit reaches memory.
#pragma once

#include "engine/tape.h"

namespace tacet::internal {

/// The mean loss of the scored targets.      x: [..., width];  weight: [V, width];  targets: [N, 1] of i32
Tensor mean_loss_as_attention(const Tensor& x, const Tensor& weight, const Tensor& targets);

/// The loss of each target, [N], off the tape.
Tensor losses_as_attention(const Tensor& x, const Tensor& weight, const Tensor& targets);

}  // namespace tacet::internal
