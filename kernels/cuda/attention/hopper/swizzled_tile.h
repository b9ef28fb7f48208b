// 64 rows of bf16 in shared memory, as Hopper's copy engine writes them and its tensor cores read them.
#pragma once

#include "kernels/cuda/attention/global_matrix.h"
#include "kernels/cuda/hopper.h"

namespace tacet::kernels::TACET_GPU {

/// Boxes of 64 columns, one after another. Chunk c of a box's row r lies at place c xor (r mod 8), so the
/// same chunk of eight rows falls into eight different groups of banks, with no padding.
template <int width>
struct alignas(1024) SwizzledTile {
  static constexpr int box_count = width / box_side;
  static constexpr int row_bytes = box_side * sizeof(Bf16);
  Bf16 boxes[box_count][box_side][box_side];

  TACET_DEVICE Bf16* find(int row, int column) {
    return &boxes[column / box_side][row][(column % box_side) ^ (row % 8 * 8)];
  }

  /// What starts at a row that is a multiple of 8, and a column that is a multiple of 16.
  TACET_DEVICE SharedFactor factor(int row, int column) const {
    const int box = column / box_side;
    const auto along = static_cast<int>(column % box_side * sizeof(Bf16));
    return SharedFactor(this).moved((box * box_side + row) * row_bytes + along);
  }

  /// Calls visit(row, column) for this lane's share of the chunks in the 16 rows from `first` on.
  template <class Visit>
  TACET_DEVICE static void each_chunk(int first, Visit visit) {
    constexpr int chunks_in_row = width / 8;
    TACET_UNROLLED
    for (int down = 0; down < 16; down += warp_lanes / chunks_in_row)
      visit(first + down + lane_index() / chunks_in_row, lane_index() % chunks_in_row * 8);
  }
};

}  // namespace tacet::kernels::TACET_GPU
