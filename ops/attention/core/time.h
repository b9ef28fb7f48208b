// Internal: time stamps. They are f64 on either device, and only their differences are ever rounded.
#pragma once

#include "ops/attention/core/kv_cache.h"
#include "ops/attention/core/masking.h"

namespace tacet::internal {

/// Stamps of any type, [B, T], as f64 [B, 1, T, 1] that count from the start of each document.
Tensor relative_time(const Tensor& stamps, const Masking& masking, KvCache* cache);

/// later[i] − earlier[j], from [B, 1, I, 1] and [B, 1, J, 1] to [B, 1, I, J].
Tensor time_lags(const Tensor& later, const Tensor& earlier, DType dtype);

}  // namespace tacet::internal
