// Internal: what inspection sees of one layer of a model.
#pragma once

#include "ops/attention/core/call.h"

namespace tacet::internal {

struct LayerTrace {
  AttentionTrace attention;
  Tensor stream;  // [B, T, width]: the residual stream after the layer
};

/// Each call of the base, in order. There are none if the base has no weights.
inline std::vector<AttentionTrace> calls_with_weights(const AttentionTrace& trace) {
  if (!trace.weights) return {};
  std::vector<AttentionTrace> calls{trace};
  calls.insert(calls.end(), trace.further_calls.begin(), trace.further_calls.end());
  return calls;
}

}  // namespace tacet::internal
