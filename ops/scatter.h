// Internal: the backward of a lookup.
#pragma once

#include "engine/launch.h"

namespace tacet::internal {

/// table[ids[i]] += added[i], in a fixed order, off the tape. All are contiguous; both floats are f32 or f64.
inline void add_to_rows(const Tensor& table, const Tensor& ids, const Tensor& added) {
  const auto* places = static_cast<const std::int32_t*>(ids.data());
  const kernels::Scatter scatter{.dtype = table.dtype(),
                                 .count = ids.count(),
                                 .width = table.size(1),
                                 .table_rows = table.size(0),
                                 .ids = places,
                                 .rows = added.data(),
                                 .table = table.data()};
  if (added.count() > 0) backend(table.device()).scatter(scatter, scratch_on(table.device()));
}

}  // namespace tacet::internal
