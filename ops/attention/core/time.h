// Internal: time stamps, in the two parts of kernels/math/rows/time.h.
#pragma once

#include "ops/attention/core/call.h"

namespace tacet::internal {

/// Stamps of any type, [B, T], as times [B, 1, T, 2] that count from the start of each document. They may be
/// on the CPU when the call is not, since only the CPU holds f64.
Tensor relative_time(const Tensor& stamps, const AttentionCall& call);

/// later[i] − earlier[j], from [B, 1, I, 2] and [B, 1, J, 2] to [B, 1, I, J].
Tensor time_lags(const Tensor& later, const Tensor& earlier);

}  // namespace tacet::internal
