// A tile of numbers in the registers of one warp, laid out as the tensor cores lay out their results.
#pragma once

#include "kernels/cuda/warp.h"

namespace tacet::kernels::TACET_GPU {

/// Four neighbouring lanes, a *quad*, share every eighth row of a tile, and each has a quarter of its
/// columns. So a thread's element (i, j) lies at row_of(i) and column_of(j).
TACET_DEVICE int row_of(int i) { return (lane_index() >> 2) + 8 * i; }
TACET_DEVICE int column_of(int j) { return 2 * (lane_index() & 3) + (j / 2 * 8 + j % 2); }

TACET_DEVICE float quad_sum(float x) {
  x += shuffle_xor(whole_warp, x, 1);
  return x + shuffle_xor(whole_warp, x, 2);
}
TACET_DEVICE float quad_max(float x) {
  x = max(x, shuffle_xor(whole_warp, x, 1));
  return max(x, shuffle_xor(whole_warp, x, 2));
}
TACET_DEVICE bool leads_quad() { return (lane_index() & 3) == 0; }

template <int rows, int columns>
struct RegisterTile {
  static constexpr int own_rows = rows / 8;
  static constexpr int own_columns = columns / 4;
  float fragments[rows / 16][columns / 8][4];  // each is one result of the tensor cores, 16×8

  TACET_DEVICE float& operator()(int i, int j) { return fragments[i / 2][j / 2][i % 2 * 2 + j % 2]; }
  TACET_DEVICE float operator()(int i, int j) const { return fragments[i / 2][j / 2][i % 2 * 2 + j % 2]; }

  /// Calls visit(i) for each of this thread's rows.
  template <class Visit>
  TACET_DEVICE static void each_row(Visit visit) {
    TACET_UNROLLED
    for (int i = 0; i < own_rows; ++i) visit(i);
  }
  /// Calls visit(i, j) for each of this thread's elements.
  template <class Visit>
  TACET_DEVICE static void each(Visit visit) {
    TACET_UNROLLED
    for (int n = 0; n < own_rows * own_columns; ++n) visit(n % own_rows, n / own_rows);
  }
  /// The tile whose elements are element(i, j).
  template <class Element>
  TACET_DEVICE static RegisterTile of(Element element) {
    RegisterTile tile;
    each([&](int i, int j) { tile(i, j) = element(i, j); });
    return tile;
  }

  TACET_DEVICE void scale_row(int i, float factor) {
    TACET_UNROLLED
    for (int j = 0; j < own_columns; ++j) (*this)(i, j) *= factor;
  }
  /// The highest of this thread's elements in one row.
  TACET_DEVICE float own_max(int i) const {
    float highest = (*this)(i, 0);
    TACET_UNROLLED
    for (int j = 1; j < own_columns; ++j) highest = max(highest, (*this)(i, j));
    return highest;
  }
  /// The first column in which a row holds `value`. The whole quad must ask.
  TACET_DEVICE float find_in_row(int i, float value) const {
    float distance = columns;
    TACET_UNROLLED
    for (int j = own_columns - 1; j >= 0; --j) {
      if ((*this)(i, j) == value) distance = static_cast<float>(column_of(j) - column_of(0));
    }
    return -quad_max(-distance - static_cast<float>(column_of(0)));
  }
};

}  // namespace tacet::kernels::TACET_GPU
