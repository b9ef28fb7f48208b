// `fir`: each key becomes a blend of itself and the few keys before it, by a finite impulse response filter.
//   k̃[t] = Σ taps[n]·k[t − n],   taps[n] ∝ exp(−n²/2σ²)
#pragma once

#include "kernels/math/rows/convolve.h"
#include "ops/attention/core/catalogue.h"
#include "ops/attention/core/convolve.h"
#include "ops/attention/core/part.h"
#include "ops/checks.h"
#include "ops/view.h"

namespace tacet::internal::fir_part {

/// [taps], by lag.
inline Tensor taps_of(const Variant& variant, DType dtype, Device device) {
  const Tensor taps = Tensor::empty({static_cast<Index>(variant.number("taps"))}, dtype, device);
  launch_rows(taps, kernels::GaussianTaps{rows(taps), taps.count(), variant.number("sigma")});
  return taps;
}

/// In bf16 the filtered keys are rounded a second time, and `pn` multiplies that error by p. The kernels can
/// add back what was lost, if the keys go to them as they are. A GPU's do so only for narrow heads.
inline bool keeps_key_rest(const AttentionCall& call) {
  const bool is_narrow = std::max(call.k.size(3), call.v.size(3)) <= kernels::widest_key_rest;
  return call.k.dtype() == DType::bf16 && (is_narrow || call.k.device() == Device::cpu) &&
         call.options.cache == nullptr && !part_that(&Part::rotates, call.variant);
}

inline void smooth_keys(AttentionCall& call) {
  const Tensor taps = taps_of(call.variant, wide(call.k.dtype()), call.k.device());
  if (keeps_key_rest(call)) {
    call.k_rest = Tensor::empty_like(call.k);
  } else if (call.k.device() == Device::cpu && !call.options.plain) {
    call.widen();
  }
  const Tensor keys = call.with_recent("raw k", call.masking.without_padding(call.k), taps.count());
  const Tensor smooth = convolve(keys, taps, call.masking.documents_for_filters(), call.k_rest);
  call.k = last_rows(smooth, call.k.size(2));
}

inline Part describe() {
  return {.name = "fir",
          .summary = "smooths keys over the last few tokens",
          .options =
              {{.name = "taps",
                .summary = "how many keys are blended",
                .preset = 7,
                .low = 1,
                .high = 4096,
                .whole = true},
               {.name = "sigma", .summary = "the width of the blend", .preset = 2, .low = 1e-3, .high = 1e6}},
          .is_filter = true,
          .before = smooth_keys};
}

}  // namespace tacet::internal::fir_part
