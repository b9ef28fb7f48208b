// Multi-query associative recall (Arora et al., arXiv 2312.04927): pairs of a key and a value, and then each
// key again, at a distance that follows a power law.
#pragma once

#include "engine/random.h"
#include "nn/train/trainer.h"

namespace tacet::apps {

struct MqarSizes {
  Index vocabulary, length, pairs;
  double absent;  // the share of the asked keys that are replaced by ones that the sequence lacks

  /// Throws, with advice, if the pairs do not fit.
  void check() const;
};

/// The answer to an absent key, and the token at every place that holds nothing.
inline constexpr std::int32_t mqar_nothing = 0;

/// Keys are 1 … V/2 − 1 and values V/2 … V − 1. Only the places that ask a key have a target.
Batch mqar_batch(const MqarSizes& sizes, Random& random, Index count);

}  // namespace tacet::apps
