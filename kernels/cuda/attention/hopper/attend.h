// Which calls of attention Hopper's own kernels take.
#pragma once

#include "kernels/cuda/entries.h"

namespace tacet::kernels::TACET_GPU {

/// Queues the call, for heads of up to `width` columns, or returns false if it is better left to the others.
template <int width>
bool attend_on_hopper(const Attention& call, const AttentionGradients* gradients, const Queue& queue);

}  // namespace tacet::kernels::TACET_GPU
