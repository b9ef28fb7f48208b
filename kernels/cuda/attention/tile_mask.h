// Applies kernels/math/band.h and the call's mask to a tile of scores.
#pragma once

#include "kernels/cuda/attention/job.h"

namespace tacet::kernels::TACET_GPU {

/// The pairs of one warp's rows, in one head. `rows_are_keys` is for the transposed tiles of backward.
template <int rows, bool rows_are_keys>
class TileMask {
 public:
  TACET_DEVICE TileMask(const Job& job, unsigned b, unsigned h, int first_row)
      : job_(job), b_(b), h_(h), first_row_(first_row) {
    const int last_row = first_row + rows - 1;
    if (!job.call.mask && last_row < job.band.rows)
      seen_by_all_ = {job.reach(b, last_row).begin, job.reach(b, first_row).end};
  }

  /// Whether the call's mask leaves the warp nothing of a tile. A thread stops at the first pair that it
  /// shows.
  template <int columns>
  TACET_DEVICE bool hides_all(int first_column) const {
    if (!job_.call.mask) return false;
    bool shows = false;
    TACET_ROLLED
    for (int n = 0; n < rows * columns / warp_lanes && !shows; ++n) {
      const int row = first_row_ + row_of(n / (columns / 4));
      const int column = first_column + column_of(n % (columns / 4));
      shows = exists(row, column) && *element(job_.call.mask, row, column) != 0;
    }
    return !any_in_warp(shows);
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

  template <int columns>
  TACET_DEVICE void add_bias(RegisterTile<rows, columns>& products, int first_column) const {
    each_element(job_.call.score_bias, products, first_column,
                 [&](float& product, float bias) { product += bias_of_product(bias, job_.bias_gain); });
  }

  /// Calls visit(tile's element, matrix's element) for each of this thread's pairs, if there is such a
  /// matrix.
  template <class Tile, class Visit>
  TACET_DEVICE void each_element(const WideRows& matrix, Tile& tile, int first_column, Visit visit) const {
    if (!matrix) return;
    tile.each([&](int i, int j) {
      const int row = first_row_ + row_of(i);
      const int column = first_column + column_of(j);
      if (exists(row, column)) visit(tile(i, j), *element(matrix, row, column));
    });
  }

 private:
  TACET_DEVICE bool exists(int row, int column) const {
    return row < job_.band.rows && column < job_.band.columns;
  }

  /// In a [B, H, Tq, Tk].
  template <class Matrix>
  TACET_DEVICE auto* element(const Matrix& matrix, int row, int column) const {
    return Access::row(matrix, {b_, h_, rows_are_keys ? column : row}) + (rows_are_keys ? row : column);
  }

  /// Bit j tells whether the row sees this thread's column j.
  TACET_DEVICE std::uint32_t seen_in_row(int row, int first_column, int columns) const {
    const auto bits_before = [&](int column) {
      const int distance = clamp(column - first_column - column_of(0), 0, columns);
      return (1U << (2 * (distance >> 3) + clamp(distance & 7, 0, 2))) - 1;
    };
    const Span<int> span = job_.reach(b_, row);
    std::uint32_t seen = bits_before(span.end) & ~bits_before(span.begin);
    if (!job_.call.mask) return seen;
    TACET_ROLLED
    for (int j = 0; j < columns / 4; ++j) {
      if ((seen >> j & 1) != 0 && *element(job_.call.mask, row, first_column + column_of(j)) == 0)
        seen &= ~(1U << j);
    }
    return seen;
  }

  const Job& job_;
  unsigned b_, h_;
  int first_row_;
  Span<int> seen_by_all_{0, 0};
};

}  // namespace tacet::kernels::TACET_GPU
