// Internal: the reference for fused attention. It builds the whole weight matrix from ordinary ops, and the
// tape finds its gradients. It is the oracle of the tests and the source of attention maps.
#pragma once

#include "ops/attention/core/call.h"

namespace tacet::internal {

Tensor reference_attention(const AttentionCall& call);

/// [B or 1, H or 1, Tq, Tk]: 0 for a key that the query may not see, else 1 or the key's presence.
Tensor seen_keys(const AttentionCall& call);

/// [B, H, Tq, Tk], after any bias, `c` and `tau`.
Tensor reference_scores(const AttentionCall& call);

}  // namespace tacet::internal
