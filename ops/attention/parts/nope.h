// `nope`: no positional encoding. It changes nothing in a call; a model reads it, and gives the layer no
// `rope`.
#pragma once

#include "ops/attention/core/catalogue.h"

namespace tacet::internal::nope_part {

inline void check(const Variant& variant) {
  require(!variant.has("rope"), "attention '{}' has both 'rope' and 'nope'; keep one", variant.name());
}

inline Part describe() {
  return {.name = "nope",
          .summary = "in a model, this layer gets no rotary positions",
          .own_positions = true,
          .check = check};
}

}  // namespace tacet::internal::nope_part
