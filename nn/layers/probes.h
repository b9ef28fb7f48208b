// Internal: ways into a model's layers, for decoding and for inspection.
#pragma once

#include <vector>

#include "ops/attention/core/call.h"

namespace tacet::internal {

struct LayerTrace {
  AttentionTrace attention;
  Tensor stream;  // [B, T, width]: the residual stream after the layer
};

/// Each list is either empty or has one entry for each layer.
struct Probes {
  std::vector<KvCache> caches;     // the call's tokens continue these, and are added to them
  std::vector<LayerTrace> traces;  // filled in, through attention's reference
};

}  // namespace tacet::internal
