// Prefetching for the products of multiply.cpp.
#pragma once

#include "kernels/cpu/simd/registers.h"

namespace tacet::kernels::TACET_TARGET {

/// The part of a factor that will be packed next. Packing would wait for memory, and the products leave that
/// idle. So they ask for a few cache lines at a time.
class Upcoming {
 public:
  Upcoming() = default;
  Upcoming(Scalars part, Index rows, Index columns) {
    const bool is_transposed = part.column_stride != 1;
    row_ = part.data;
    stride_ = is_transposed ? part.column_stride : part.row_stride;
    rows_left_ = rows > 0 && columns > 0 ? (is_transposed ? columns : rows) : 0;
    width_ = is_transposed ? rows : columns;
  }

  TACET_INLINE void prefetch(int lines) {
    constexpr Index line = 64 / sizeof(Real);
    for (; lines > 0 && rows_left_ > 0; --lines) {
      __builtin_prefetch(row_ + place_, 0, 2);
      place_ += line;
      if (place_ < width_) continue;
      place_ = 0;
      if (--rows_left_ > 0) row_ += stride_;
    }
  }

 private:
  const Real* row_ = nullptr;
  Index stride_ = 0, rows_left_ = 0, width_ = 0, place_ = 0;
};

}  // namespace tacet::kernels::TACET_TARGET
