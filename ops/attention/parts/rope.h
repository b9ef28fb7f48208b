// `rope`: rotary position embeddings. Neighbouring columns of q and k rotate by angles that grow with time.
#pragma once

#include "ops/attention/core/part.h"
#include "ops/attention/core/rotate.h"

namespace tacet::internal::rope_part {

inline void rotate_queries_and_keys(AttentionCall& call) {
  const Tensor rotations = rotation_table(call, {}, call.k.size(3));
  call.q = rotate(call.q, call.at_queries(rotations));
  call.k = rotate(call.k, rotations);
}

inline Option theta_option() {
  return {.name = "theta",
          .summary = "pair c of a head of width D turns by theta^(-2c/D) for each token",
          .preset = 10000,
          .low = 1,
          .high = 1e12};
}

inline Part describe() {
  return {.name = "rope",
          .summary = "rotary positions",
          .options = {theta_option()},
          .rotates = true,
          .own_positions = true,
          .pairs_query_with_key = true,
          .before = rotate_queries_and_keys};
}

}  // namespace tacet::internal::rope_part
