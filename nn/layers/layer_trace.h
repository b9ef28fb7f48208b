// Internal: what inspection sees of one layer of a model.
#pragma once

#include "ops/attention/core/call.h"

namespace tacet::internal {

struct LayerTrace {
  AttentionTrace attention;
  Tensor stream;  // [B, T, width]: the residual stream after the layer
};

}  // namespace tacet::internal
