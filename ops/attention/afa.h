// Internal: Adaptive Filter Attention.
#pragma once

#include "ops/attention/call.h"

namespace tacet::internal {

/// Turns q, k and v into the rotating frame, estimates the state there, turns it back and forms the output.
Tensor adaptive_filter_attention(AttentionCall& call);

}  // namespace tacet::internal
