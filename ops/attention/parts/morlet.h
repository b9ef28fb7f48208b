// `morlet`: queries and keys pass through a causal complex wavelet, whose width each head learns.
#pragma once

#include "ops/attention/core/convolve.h"
#include "ops/attention/core/filter_bank.h"
#include "ops/attention/core/part.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal::morlet_part {

inline constexpr Index length = 128;

/// The real and the imaginary wavelet of each head, by lag or oldest token first.      width: [H] to [H, 2,
/// length]
inline Tensor taps_of(const Tensor& width, bool oldest_first) {
  const Tensor places = Tensor::arange(0, length, width.dtype(), width.device());
  const Tensor lag = oldest_first ? length - 1 - places : places;
  const Tensor phase = lag / reshape(width, {-1, 1, 1});
  const Tensor bell = exp(-0.5 * square(phase));
  return concatenate({cos(6 * phase), sin(6 * phase)}, 1) * (bell / sqrt(dot(bell, bell)));
}

/// Each sequence has documents of its own, so there is no one matrix for the batch to share.
inline void filter_within(const Tensor& documents, AttentionCall& call) {
  const Tensor taps = taps_of(call.learned.at("width"), false);
  for (Tensor* x : {&call.q, &call.k}) {
    const Tensor raw = repeat_heads(call.masking.without_padding(*x), call.heads());
    const Tensor real = convolve(raw, slice(taps, 1, 0, 1), documents);
    const Tensor imaginary = convolve(raw, slice(taps, 1, 1, 1), documents);
    *x = concatenate({real, imaginary}, 3);
  }
  call.v = repeat_heads(call.v, call.heads());
}

inline void filter(AttentionCall& call) {
  if (const Tensor documents = call.masking.documents_for_filters()) return filter_within(documents, call);
  const Tensor q = call.with_recent("raw q", call.q, length);
  const Tensor k = call.with_recent("raw k", call.k, length);
  const Index used = std::min(length, q.size(2));
  const Tensor taps = slice(taps_of(call.learned.at("width"), true), 2, length - used, used);
  FilterBank(taps, 0, call.queries()).filter(call, q, k);
}

inline std::vector<LearnedTensor> learned(const Variant&, const HeadSizes& sizes) {
  return {{.name = "width",
           .shape = {sizes.heads},
           .domain = LearnedTensor::Domain::positive,
           .ordinary = {2, 12},
           .from_stored = exp,
           .start = [](Index, Index) { return std::log(8.0); }}};
}

inline Part describe() {
  return {.name = "morlet",
          .summary = "filters queries and keys with a causal wavelet",
          .is_filter = true,
          .filters_queries = true,
          .learned = learned,
          .before = filter};
}

}  // namespace tacet::internal::morlet_part
