// `tau`: a learned threshold. Every score loses τ, so that only a key which matches well enough is heard.
#pragma once

#include "ops/attention/core/part.h"
#include "ops/elementwise.h"

namespace tacet::internal::tau_part {

inline std::vector<LearnedTensor> learned(const Variant& variant, const HeadSizes& sizes) {
  return {{.name = "tau",
           .shape = per_layer_or_head(variant, sizes),
           .start = [start = variant.number("start")](Index, Index) { return start; }}};
}

/// Where τ has no effect, its computed gradient would be rounding noise, which Adam scales up to full steps.
inline void set_threshold(const AttentionCall& call, RuleInputs& rule) {
  if (!rule.ignores_shift) rule.threshold = call.learned.at("tau");
}

inline Tensor lowered(const AttentionCall& call, const Tensor& scores) {
  return scores - call.by_head("tau");
}

inline Part describe() {
  const Option start{
      .name = "start", .summary = "the first value of tau", .low = -1e6, .high = 1e6, .only_in_model = true};
  return {.name = "tau",
          .summary = "subtracts a learned threshold",
          .options = {per_option(), start},
          .learned = learned,
          .on_rule = set_threshold,
          .on_scores = lowered};
}

}  // namespace tacet::internal::tau_part
