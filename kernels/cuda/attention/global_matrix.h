// One head's q, k, v, y or gradient, in global memory.
#pragma once

#include "kernels/cuda/attention/register_tile.h"

namespace tacet::kernels::TACET_GPU {

/// 16 bytes, the most that one access moves: eight bf16.
using Chunk = Bundle<std::uint32_t, 4>;

/// Outside its bounds it reads as zeros, and ignores what is written.
struct GlobalMatrix {
  char* data;
  Index stride;  // in bytes
  int rows, width;
  bool bf16;  // else f32

  TACET_DEVICE char* row(int index) const { return data + index * stride; }
  TACET_DEVICE bool holds(int index, int column) const { return index < rows && column < width; }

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

/// This lane's part in the product of one row of a with the same row of b, which its quad shares out. Both
/// move in chunks, and have at most `most_width` columns.
template <int most_width>
TACET_DEVICE float product_by_chunks(const GlobalMatrix& a, const GlobalMatrix& b, int row) {
  float total = 0;
  TACET_UNROLLED
  for (int first = 0; first < most_width; first += 32) {
    const int column = first + 8 * (lane_index() & 3);
    const bool real = a.holds(row, column);
    const auto x = load_aligned<Chunk>(real ? a.row(row) + sizeof(Bf16) * column : a.data);
    const auto y = load_aligned<Chunk>(real ? b.row(row) + sizeof(Bf16) * column : b.data);
    float part = 0;
    TACET_UNROLLED
    for (int i = 0; i < 4; ++i)
      part += low_bf16(x.at[i]) * low_bf16(y.at[i]) + high_bf16(x.at[i]) * high_bf16(y.at[i]);
    total += real ? part : 0;
  }
  return total;
}

/// The whole product. This is the order in which FloatCores sums a = dy·v, so where one key has all the
/// weight a − Δ is exactly 0.
TACET_DEVICE float product_by_elements(const GlobalMatrix& a, const GlobalMatrix& b, int row) {
  float total = 0;
  TACET_ROLLED
  for (int column = 0; column < a.width; ++column) total += a.read(row, column) * b.read(row, column);
  return total;
}

/// The rows of a matrix from `first` on, as they stream past. An mma policy that stages them in shared memory
/// has them in `tile`, from row `offset` on.
template <class SharedTile>
struct StreamedRows {
  const GlobalMatrix& matrix;
  int first;
  const SharedTile& tile;
  int offset;

  /// The same rows of another staged matrix.
  TACET_DEVICE StreamedRows with_tile(const SharedTile& other) const {
    return {matrix, first, other, offset};
  }
};

}  // namespace tacet::kernels::TACET_GPU
