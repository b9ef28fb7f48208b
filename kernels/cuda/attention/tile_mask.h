// Applies kernels/math/visibility.h, the call's mask and its bias to a tile of scores.
#pragma once

#include "kernels/cuda/attention/mask_blocks.h"

namespace tacet::kernels::TACET_GPU {

/// Where one warp's tile lies in a head's matrix of pairs. `rows_are_keys` is for the transposed tiles of
/// backward.
template <int rows, int columns, bool rows_are_keys>
struct TilePlace {
  const Job& job;
  unsigned b, h;
  int first_row, first_column;

  TACET_DEVICE bool exists(int row, int column) const {
    return row < job.visibility.rows && column < job.visibility.columns;
  }

  /// In a [B, H, Tq, Tk].
  template <class Matrix>
  TACET_DEVICE auto* element(const Matrix& matrix, int row, int column) const {
    return Access::row(matrix, {b, h, rows_are_keys ? column : row}) + (rows_are_keys ? row : column);
  }

  /// The matrix's element at this thread's (i, j). A pair past an edge gets the nearest one that exists, and
  /// is hidden later. So no branch stands between a tile's loads, and they all wait for memory together.
  template <class Matrix>
  TACET_DEVICE auto load(const Matrix& matrix, int i, int j) const {
    const auto within = [](int place, int count) { return place < count ? place : count - 1; };
    return *element(matrix, within(first_row + row_of(i), job.visibility.rows),
                    within(first_column + column_of(j), job.visibility.columns));
  }

  TACET_DEVICE void store(const WideRows& matrix, const RegisterTile<rows, columns>& tile) const {
    tile.each([&](int i, int j) {
      const int row = first_row + row_of(i);
      const int column = first_column + column_of(j);
      if (exists(row, column)) *element(matrix, row, column) = tile(i, j);
    });
  }

  TACET_DEVICE bool has_visible_pair() const {
    const Span<int> span = job.reach(b, first_row, rows);
    return first_column < span.end && span.begin < first_column + columns;
  }

  /// Whether the mask has such a pair in this tile. Each lane reads one byte of mask_blocks.h's summary.
  TACET_DEVICE bool mask_has(MaskBlockHas wanted) const {
    constexpr int across = columns / mask_block;
    const int row = first_row + lane_index() / across * mask_block;
    const int column = first_column + lane_index() % across * mask_block;
    const bool looks = row < first_row + rows && exists(row, column);
    return any_in_warp(looks &&
                       (*element(job.mask_blocks, row / mask_block, column / mask_block) & wanted) != 0);
  }

  /// Bit j tells whether this thread's row i sees its column j, apart from the call's mask.
  TACET_DEVICE std::uint32_t seen_in_row(int i) const {
    const auto bits_before = [&](int column) {
      const int distance = clamp(column - first_column - column_of(0), 0, columns);
      return (1U << (2 * (distance >> 3) + clamp(distance & 7, 0, 2))) - 1;
    };
    const Span<int> span = job.reach(b, first_row + row_of(i));
    return bits_before(span.end) & ~bits_before(span.begin);
  }
};

/// For the tiles along one warp's rows.
template <int rows, int columns, bool rows_are_keys>
class TileMask {
 public:
  using Scores = RegisterTile<rows, columns>;

  TACET_DEVICE TileMask(const Job& job, unsigned b, unsigned h, int first_row)
      : job_(job), b_(b), h_(h), first_row_(first_row) {
    const int last_row = first_row + rows - 1;
    if (!job.call.mask && last_row < job.visibility.rows)
      seen_by_all_ = {job.reach(b, last_row).begin, job.reach(b, first_row).end};
  }

  TACET_DEVICE TilePlace<rows, columns, rows_are_keys> place(int first_column) const {
    return {job_, unhoisted(b_), unhoisted(h_), static_cast<int>(unhoisted(first_row_)), first_column};
  }

  /// Whether the call has a mask, and it shows this group of warps at least one pair of the tile.
  template <class Mma>
  TACET_DEVICE bool shows_some(int first_column) const {
    if (!job_.call.mask) return false;
    const auto tile = place(first_column);
    const bool shows = tile.has_visible_pair() && tile.mask_has(shown_pair);
    return Mma::group_warps == 1 ? shows : Mma::any_in_group(shows);
  }

  /// Gives hidden pairs the `hidden_score`. Most tiles have none, and return at the first test.
  TACET_DEVICE void hide(Scores& scores, int first_column) const {
    if (seen_by_all_.begin <= first_column && first_column + columns <= seen_by_all_.end) return;
    const auto tile = place(first_column);
    std::uint32_t seen[Scores::own_rows];
    scores.each_row([&](int i) { seen[i] = tile.seen_in_row(i); });
    if (job_.call.mask && tile.mask_has(hidden_pair))
      scores.each([&](int i, int j) { seen[i] &= ~(tile.load(job_.call.mask, i, j) == 0 ? 1U << j : 0U); });
    scores.each([&](int i, int j) {
      if ((seen[i] >> j & 1) == 0) scores(i, j) = static_cast<float>(hidden_score);
    });
  }

  TACET_DEVICE void add_bias(Scores& products, int first_column) const {
    if (!job_.call.score_bias) return;
    const auto tile = place(first_column);
    products.each([&](int i, int j) {
      products(i, j) += bias_of_product(tile.load(job_.call.score_bias, i, j), job_.bias_gain);
    });
  }

 private:
  const Job& job_;
  unsigned b_, h_;
  int first_row_;
  Span<int> seen_by_all_{0, 0};
};

}  // namespace tacet::kernels::TACET_GPU
