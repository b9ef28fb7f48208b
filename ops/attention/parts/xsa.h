// `xsa`: exclusive self attention. Each output loses its component along the token's own value.
//   z = y − strength·c·own,   c = y·own / |own|²
#pragma once

#include "kernels/math/rows/exclude_self.h"
#include "ops/attention/core/part.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal::xsa_part {

/// y, own: [B, H, T, D];  strength: [H, 1, 1], or 1 if undefined
inline Tensor exclude_self(const Tensor& y, const Tensor& own, const Tensor& strength) {
  require_beside("exclude_self", y, "own", own, y.shape());
  const Tensor z = empty_heads(y.shape(), y);
  launch_rows(y, kernels::ExcludeSelf{rows(y), rows(own), rows(z), rows(strength), y.size(3)});
  return record(z, {y, own, strength}, [y, own, strength](const Tensor& upstream) {
    const Tensor dz = with_packed_rows(upstream);
    const Tensor dy = Tensor::empty_like(y);
    const Tensor d_own = Tensor::empty_like(own);
    const Tensor d_strength =
        strength ? Tensor::empty(y.shape().with(3, 1), strength.dtype(), y.device()) : Tensor();
    launch_rows(y, kernels::ExcludeSelfBackward{.y = rows(y),
                                                .own = rows(own),
                                                .dz = rows(dz),
                                                .dy = rows(dy),
                                                .d_own = rows(d_own),
                                                .strength = rows(strength),
                                                .d_strength = rows(d_strength),
                                                .width = y.size(3)});
    return Gradients{dy, d_own, strength ? sum_to(d_strength, strength.shape()) : Tensor()};
  });
}

inline Tensor without_own_value(const AttentionCall& call, const Tensor& y) {
  const bool is_learned = call.variant.word("strength") == "learned";
  return exclude_self(y, cast(call.own, y.dtype()), is_learned ? call.by_head("strength") : Tensor());
}

inline std::vector<LearnedTensor> learned(const Variant& variant, const HeadSizes& sizes) {
  if (variant.word("strength") != "learned") return {};
  return {{.name = "strength", .shape = {sizes.heads}, .ordinary = {-1, 1}, .from_stored = tanh}};
}

inline Part describe() {
  const Option strength{
      .name = "strength", .summary = "how much of the own value is removed", .choices = {"fixed", "learned"}};
  return {.name = "xsa",
          .summary = "removes the token's own value from its output",
          .options = {strength},
          .reads_own_value = true,
          .pairs_query_with_key = true,
          .learned = learned,
          .after = without_own_value};
}

}  // namespace tacet::internal::xsa_part
