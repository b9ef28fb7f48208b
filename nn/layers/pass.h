#pragma once

#include <optional>
#include <vector>

#include "ops/dropout.h"

namespace tacet {

namespace internal {
class KvCache;
struct LayerTrace;
}  // namespace internal

/// All that may differ between two calls of one model. The default evaluates: no dropout.
struct Pass {
  bool training = false;        // turns on the model's dropout,
  Dropout noise;                // with these bits; the rate here is ignored
  Tensor positions;             // [B, T] of integers; else 0, 1, 2…
  std::optional<Index> window;  // instead of the model's
  bool plain = false;           // use attention's reference

  Tensor segment;  // [B, T] of integers: each run of equal numbers is a document, and is attended to alone
  /// If given, each layer adds its row masses to it: [B, H, T], as in AttentionOptions.
  std::vector<Tensor>* masses = nullptr;

  // One for each layer, as in AttentionOptions.
  std::vector<internal::KvCache>* caches = nullptr;
  std::vector<internal::LayerTrace>* traces = nullptr;
};

}  // namespace tacet
