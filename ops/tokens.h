// From token ids to vectors, and from vectors to a loss over ids.
#pragma once

#include "engine/tape.h"

namespace tacet {

/// The id of no token. It embeds as zeros, and as a target it is not scored.
/// Any other id out of range is an error on the CPU; the GPU, which cannot stop to say so, reads it as this.
inline constexpr std::int32_t null_token = -1;

/// table[ids].      table: [V, width],  ids: [...] of integers,  result: [..., width]
Tensor embedding(const Tensor& table, const Tensor& ids);

/// The mean of −ln softmax(logits)[target] over the scored targets.      logits: [..., V],  targets: [...]
Tensor cross_entropy(const Tensor& logits, const Tensor& targets);

/// cross_entropy(linear(x, weight), targets), without ever holding all the logits.
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets);

/// The same loss for each target, 0 where it is not scored. It is not recorded.
Tensor linear_token_losses(const Tensor& x, const Tensor& weight, const Tensor& targets);

}  // namespace tacet
