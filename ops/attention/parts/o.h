// `o`: OAttention. Each token has a presence between 0 and 1. The base weighs a key by it, and this part
// scales the token's own output by it. ops/closure.h has the same for a transformer's other layers.
#pragma once

#include "ops/attention/core/catalogue.h"
#include "ops/attention/core/part.h"
#include "ops/closure.h"
#include "ops/elementwise.h"
#include "ops/view.h"

namespace tacet::internal::o_part {

inline void check(const Variant& variant) {
  std::vector<std::string> able;
  for (const Base& base : all_bases()) {
    if (base.takes_presence) able.push_back(base.name);
  }
  require(base_of(variant).takes_presence, "attention '{}': presence is not defined for {}; 'o' goes with {}",
          variant.name(), variant.base(), listed(able));
}

inline Tensor scaled_by_presence(const AttentionCall& call, const Tensor& y) {
  return y * call.at_queries(call.presence);
}

/// Whether a zero token is kept out of the whole transformer, and not out of attention alone.
inline bool closes_all(const Variant& variant) {
  return variant.has("o") && variant.word("closure") == "all";
}

/// Scales a sublayer's update by each token's presence. That is read from the residual stream, since the norm
/// would blow a faint token up to full size.
inline Tensor closed(const Variant& variant, Sublayer sublayer, SublayerInput input,
                     const SublayerBody& body) {
  if (sublayer == Sublayer::mlp && !closes_all(variant)) return body(input);
  input.presence = presence(input.stream, variant.number("floor"));
  if (sublayer == Sublayer::attention && closes_all(variant))
    input.x = cast(input.presence * input.x, input.x.dtype());
  return input.presence * body(input);
}

inline Part describe() {
  const std::vector<Option> options{{.name = "floor",
                                     .summary = "the squared length at which presence is a half",
                                     .preset = 1e-6,
                                     .low = 1e-30,
                                     .high = 1e6,
                                     .only_in_model = true},
                                    {.name = "closure",
                                     .summary = "what a zero token is kept out of",
                                     .choices = {"all", "attention"},
                                     .only_in_model = true}};
  return {.name = "o",
          .summary = "OAttention: zero tokens are inert",
          .options = options,
          .reads_presence = true,
          .pairs_query_with_key = true,
          .check = check,
          .after = scaled_by_presence,
          .wrap_sublayer = closed};
}

}  // namespace tacet::internal::o_part
