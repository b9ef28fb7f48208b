// Who sees whom. The skeletons ask from both sides: which keys a query sees, and which queries see a key.
#pragma once

#include "kernels/attention.h"
#include "kernels/cuda/attention/tile.h"

namespace tacet::kernels::TACET_GPU {

/// Places `begin` up to, but not including, `end`.
struct Span {
  int begin, end;
};

TACET_INLINE int clamp(int x, int low, int high) { return x < low ? low : (x > high ? high : x); }

/// Apart from the mask, row r meets the columns from r + low up to, but not including, r + high.
struct Band {
  int rows, columns, low, high;

  /// Rows are queries, and columns keys.
  static Band of_queries(const Attention& call) {
    const Index all = call.queries + call.keys, reach = call.window > 0 ? lesser(call.window, all) : all;
    return {static_cast<int>(call.queries), static_cast<int>(call.keys),
            static_cast<int>(call.place(0) - reach + 1),
            static_cast<int>(call.place(0) + (call.causal ? 1 : reach))};
  }
  Band transposed() const { return {columns, rows, 1 - high, 1 - low}; }

  /// The columns that any of `count` rows meets. Rows past the end meet none.
  TACET_DEVICE Span reach(int first, int count) const {
    if (first >= rows) return {0, 0};
    const int last = clamp(first + count, 0, rows) - 1;
    return {clamp(first + low, 0, columns), clamp(last + high, 0, columns)};
  }
};

/// Hides the pairs of one warp's rows that the band or the mask rules out.
struct Sight {
  const Band& band;
  int first_row;
  const std::uint8_t* mask;  // of this batch item, or null
  Index mask_row_stride, mask_column_stride;
  Span clear{0, 0};  // the columns that all 16 rows surely meet

  TACET_DEVICE Sight(const Band& all, int first, const std::uint8_t* shown, Index row_stride,
                     Index column_stride)
      : band(all),
        first_row(first),
        mask(shown),
        mask_row_stride(row_stride),
        mask_column_stride(column_stride) {
    const int last = first + warp_rows - 1;
    if (mask == nullptr && last < band.rows) clear = {band.reach(last, 1).begin, band.reach(first, 1).end};
  }

  /// Only a tile on an edge pays for more than the first test.
  template <int count>
  TACET_DEVICE void hide(Tile<count>& scores, int first_column) const {
    if (clear.begin <= first_column && first_column + count <= clear.end) return;
    std::uint32_t pattern = 0;
    each_half([&](int half) {
      pattern |= seen_slots(first_row + row_of(half), first_column, count) << (Tile<count>::slots * half);
    });
    scores.fill_outside(pattern, static_cast<float>(hidden_score));
  }

  /// One bit for each of this thread's slots in one row of a tile.
  TACET_DEVICE std::uint32_t seen_slots(int row, int first_column, int count) const {
    const auto slots_before = [&](int column) {
      const int distance = clamp(column - first_column - column_of(0), 0, count);
      return (1U << (2 * (distance >> 3) + clamp(distance & 7, 0, 2))) - 1;
    };
    const Span span = band.reach(row, 1);
    std::uint32_t seen = slots_before(span.end) & ~slots_before(span.begin);
    if (mask == nullptr) return seen;
    TACET_ROLLED
    for (int slot = 0; slot < count / 4; ++slot) {
      const Index place = row * mask_row_stride + (first_column + column_of(slot)) * mask_column_stride;
      if ((seen >> slot & 1) != 0 && mask[place] == 0) seen &= ~(1U << slot);
    }
    return seen;
  }
};

}  // namespace tacet::kernels::TACET_GPU
