// The vocabulary of the attention kernels: a tile of numbers spread over a warp, and a matrix in memory.
#pragma once

#include "kernels/cuda/warp.h"
#include "kernels/math/rows.h"

namespace tacet::kernels::TACET_GPU {

/// A block owns 64 rows (queries, or keys), 16 for each of its four warps.
inline constexpr int warp_rows = 16, block_warps = 4;
inline constexpr int block_rows = warp_rows * block_warps, block_threads = warp_lanes * block_warps;

/// Where a thread's numbers lie in a Tile. Four neighbouring lanes, a *quad*, share two rows.
TACET_DEVICE int row_of(int half) { return (lane_index() >> 2) + 8 * half; }
TACET_DEVICE int column_of(int slot) { return 2 * (lane_index() & 3) + (slot / 2 * 8 + slot % 2); }

TACET_DEVICE float quad_sum(float x) {
  x += shuffle_xor(whole_warp, x, 1);
  return x + shuffle_xor(whole_warp, x, 2);
}
TACET_DEVICE float quad_max(float x) {
  x = max(x, shuffle_xor(whole_warp, x, 1));
  return max(x, shuffle_xor(whole_warp, x, 2));
}
TACET_DEVICE bool leads_quad() { return (lane_index() & 3) == 0; }

/// Calls visit(half) for this thread's two rows.
template <class Visit>
TACET_DEVICE void each_half(Visit visit) {
  TACET_UNROLLED
  for (int half = 0; half < 2; ++half) visit(half);
}

/// 16 rows of floats in the registers of one warp, as the tensor cores lay out their results.
/// A thread holds a quarter of the columns, its *slots*, of two rows, its *halves*.
template <int columns>
struct Tile {
  static constexpr int slots = columns / 4;
  float fragments[columns / 8][4];

  TACET_DEVICE float& operator()(int half, int slot) { return fragments[slot / 2][2 * half + slot % 2]; }
  TACET_DEVICE float operator()(int half, int slot) const { return fragments[slot / 2][2 * half + slot % 2]; }

  /// Calls visit(half, slot) for each of this thread's numbers.
  template <class Visit>
  TACET_DEVICE static void each(Visit visit) {
    TACET_UNROLLED
    for (int i = 0; i < 2 * slots; ++i) visit(i % 2, i / 2);
  }

  /// One bit for each of this thread's numbers makes a *pattern*.
  TACET_DEVICE static std::uint32_t bit(int half, int slot) { return 1U << (slots * half + slot); }

  TACET_DEVICE void fill_outside(std::uint32_t pattern, float filler) {
    each([&](int half, int slot) {
      if ((pattern & bit(half, slot)) == 0) (*this)(half, slot) = filler;
    });
  }
  TACET_DEVICE void scale_rows(float first, float second) {
    each([&](int half, int slot) { (*this)(half, slot) *= half == 0 ? first : second; });
  }
  TACET_DEVICE void shift_rows(float first, float second) {
    each([&](int half, int slot) { (*this)(half, slot) -= half == 0 ? first : second; });
  }
  /// The highest of this thread's numbers in one row.
  TACET_DEVICE float top(int half) const {
    float highest = (*this)(half, 0);
    TACET_UNROLLED
    for (int slot = 1; slot < slots; ++slot) highest = max(highest, (*this)(half, slot));
    return highest;
  }
};

/// One head's q, k, v, y or gradient in global memory. Outside its bounds it reads as zeros.
struct Matrix {
  char* data;
  Index stride;  // in bytes
  int rows, width;
  bool bf16;  // else f32

  TACET_DEVICE char* row(int index) const { return data + index * stride; }
  TACET_DEVICE bool holds(int index, int column) const { return index < rows && column < width; }

  /// Whether bf16 rows can move 16 bytes at a time.
  TACET_DEVICE bool moves_in_chunks() const {
    return bf16 && is_aligned(data, 16) && ((stride & 15) | (width & 7)) == 0;
  }
  TACET_DEVICE float read(int index, int column) const {
    if (!holds(index, column)) return 0;
    return bf16 ? static_cast<float>(reinterpret_cast<const Bf16*>(row(index))[column])
                : reinterpret_cast<const float*>(row(index))[column];
  }
  TACET_DEVICE void write(int index, int column, float x) const {
    if (!holds(index, column)) return;
    if (bf16) {
      reinterpret_cast<Bf16*>(row(index))[column] = Bf16(x);
    } else {
      reinterpret_cast<float*>(row(index))[column] = x;
    }
  }
};

/// 16 bytes: eight bf16.
using Chunk = Bundle<std::uint32_t, 4>;

/// The product of one row of a with the same row of b, by the quad that owns that row.
TACET_DEVICE float row_product(const Matrix& a, const Matrix& b, int row) {
  float total = 0;
  if (a.moves_in_chunks() && b.moves_in_chunks()) {
    TACET_ROLLED
    for (int column = 8 * (lane_index() & 3); a.holds(row, column); column += 32) {
      const Chunk x = load_aligned<Chunk>(a.row(row) + sizeof(Bf16) * column),
                  y = load_aligned<Chunk>(b.row(row) + sizeof(Bf16) * column);
      TACET_UNROLLED
      for (int i = 0; i < 4; ++i)
        total += low_bf16(x.at[i]) * low_bf16(y.at[i]) + high_bf16(x.at[i]) * high_bf16(y.at[i]);
    }
  } else {
    TACET_ROLLED
    for (int column = lane_index() & 3; column < a.width; column += 4)
      total += a.read(row, column) * b.read(row, column);
  }
  return quad_sum(total);
}

/// The rows of a streamed matrix from `first` on. An engine that stages them has them at `offset` in `panel`.
template <class Panel>
struct Slab {
  const Matrix& matrix;
  int first;
  const Panel& panel;
  int offset;
};

}  // namespace tacet::kernels::TACET_GPU
