#pragma once

#include <optional>

#include "ops/dropout.h"

namespace tacet {

namespace internal {
struct Probes;
}

/// All that may differ between two calls of one model. The default evaluates: no dropout.
struct Pass {
  bool training = false;        // turns on the model's dropout,
  Dropout noise;                // with these bits; the rate here is ignored
  Tensor positions;             // [B, T] of integers; else 0, 1, 2…
  std::optional<Index> window;  // instead of the model's
  bool plain = false;           // attention's plain twin
  bool int8 = false;            // rounds each token's input to every linear layer in a block to 8 bits

  internal::Probes* probes = nullptr;  // internal
};

}  // namespace tacet
