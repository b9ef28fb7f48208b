// Internal: the filters along time that come before the scores.
#pragma once

#include "ops/attention/core/call.h"

namespace tacet::internal {

/// Replaces the call's keys, and perhaps its queries, by their filtered form. Without a filter it does
/// nothing.
void filter_along_time(AttentionCall& call);

/// [taps], by lag.
Tensor fir_taps(const Variant& variant, DType dtype, Device device);

inline constexpr Index morlet_length = 128;

/// The real and the imaginary wavelet of each head, oldest token first.      width: [H] to [H, 2, 128]
Tensor morlet_taps(const Tensor& width);

/// The normalised response over a window's frequency bins: [H or 1, scales, length/2 + 1].
Tensor fourier_response(const Variant& variant, const std::map<std::string, Tensor>& learned, Index length,
                        DType dtype, Device device);

}  // namespace tacet::internal
