#pragma once

#include <optional>
#include <vector>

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
  bool plain = false;           // attention's reference
  bool int8 = false;            // internal: rounds the blocks' activations to 8 bits, token by token

  internal::Probes* probes = nullptr;  // internal
  Tensor warm_step;                    // internal: as in AttentionOptions

  Tensor segment;  // [B, T] of integers: each run of equal numbers is a document, and is attended to alone
  /// If given, each layer adds its row masses to it: [B, H, T], as in AttentionOptions.
  std::vector<Tensor>* masses = nullptr;
};

}  // namespace tacet
