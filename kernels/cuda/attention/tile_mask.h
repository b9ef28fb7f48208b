// Applies kernels/math/band.h and the call's mask to a tile of scores.
#pragma once

#include "kernels/attention.h"
#include "kernels/cuda/attention/register_tile.h"

namespace tacet::kernels::TACET_GPU {

/// The GPU counts places in 32 bits.
inline Band<int> narrowed(const Band<Index>& band) {
  return {static_cast<int>(band.rows), static_cast<int>(band.columns), static_cast<int>(band.low),
          static_cast<int>(band.high)};
}

/// Hides the pairs of one warp's rows that the band or the call's mask rules out.
template <int rows>
class TileMask {
 public:
  /// `mask` is that of this batch item, or null.
  TACET_DEVICE TileMask(const Band<int>& band, int first_row, const std::uint8_t* mask, Index row_stride,
                        Index column_stride)
      : band_(band),
        first_row_(first_row),
        mask_(mask),
        row_stride_(row_stride),
        column_stride_(column_stride) {
    const int last_row = first_row + rows - 1;
    if (mask == nullptr && last_row < band.rows)
      seen_by_all_ = {band.reach(last_row).begin, band.reach(first_row).end};
  }

  /// Only a tile on an edge pays for more than the first test.
  template <int columns>
  TACET_DEVICE void hide(RegisterTile<rows, columns>& scores, int first_column) const {
    if (seen_by_all_.begin <= first_column && first_column + columns <= seen_by_all_.end) return;
    std::uint32_t seen[rows / 8];
    scores.each_row([&](int i) { seen[i] = seen_in_row(first_row_ + row_of(i), first_column, columns); });
    scores.each([&](int i, int j) {
      if ((seen[i] >> j & 1) == 0) scores(i, j) = static_cast<float>(hidden_score);
    });
  }

 private:
  /// Bit j tells whether the row sees this thread's column j.
  TACET_DEVICE std::uint32_t seen_in_row(int row, int first_column, int columns) const {
    const auto bits_before = [&](int column) {
      const int distance = clamp(column - first_column - column_of(0), 0, columns);
      return (1U << (2 * (distance >> 3) + clamp(distance & 7, 0, 2))) - 1;
    };
    const Span<int> span = band_.reach(row);
    std::uint32_t seen = bits_before(span.end) & ~bits_before(span.begin);
    if (mask_ == nullptr) return seen;
    TACET_ROLLED
    for (int j = 0; j < columns / 4; ++j) {
      const Index place = row * row_stride_ + (first_column + column_of(j)) * column_stride_;
      if ((seen >> j & 1) != 0 && mask_[place] == 0) seen &= ~(1U << j);
    }
    return seen;
  }

  const Band<int>& band_;
  int first_row_;
  const std::uint8_t* mask_;
  Index row_stride_, column_stride_;
  Span<int> seen_by_all_{0, 0};
};

}  // namespace tacet::kernels::TACET_GPU
