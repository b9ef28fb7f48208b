// Rows of bf16 in shared memory, and how they get there from global memory and back. f16_cores.h keeps its
// f16 in the same tiles.
#pragma once

#include "kernels/cuda/attention/global_matrix.h"

namespace tacet::kernels::TACET_GPU {

/// The 16 bytes of padding put any eight rows that `load_matrices` reads together into eight different groups
/// of banks.
template <int rows, int width>
struct alignas(16) SharedTile {
  Bf16 at[rows][width + 8];

  /// A thread finds its own element as one that all threads share, plus a distance that it works out once.
  TACET_DEVICE static unsigned distance(int down, int along) {
    return opaque((down * (width + 8) + along) * sizeof(Bf16));
  }
  TACET_DEVICE Bf16* find(int row, int column, unsigned distance) const {
    return reinterpret_cast<Bf16*>(reinterpret_cast<char*>(const_cast<Bf16*>(&at[row][column])) + distance);
  }
};

/// One thread's part in copying tiles of one matrix, which `threads` threads share.
template <int width, int threads>
class TileCopier {
 public:
  TACET_DEVICE explicit TileCopier(const GlobalMatrix& matrix)
      : matrix_(matrix),
        own_start_(opaque(matrix.row(own_row()) + sizeof(Bf16) * own_column())),
        own_distance_(SharedTile<1, width>::distance(own_row(), own_column())),
        short_stride_(opaque(static_cast<unsigned>(matrix.stride))) {
    const bool is_plain = matrix.moves_in_chunks() && matrix.width == width && matrix.stride == short_stride_;
    plain_rows_ = is_plain ? matrix.rows : 0;
  }

  /// Starts to copy the rows from `first` on, padded with zeros. All but the last tile of an ordinary matrix
  /// take the short way, which has no test in it.
  template <int rows>
  TACET_DEVICE void fetch(SharedTile<rows, width>& tile, int first) const {
    if (first + rows > plain_rows_) return fetch_ragged(tile, first);
    TACET_UNROLLED
    for (int down = 0; down < rows; down += rows_at_once) {
      const std::uint64_t row = static_cast<unsigned>(first + down);
      copy_async<16>(tile.find(down, 0, own_distance_), own_start_ + row * short_stride_, true);
    }
  }

  /// Copies the tile out, as the rows from `first` on.
  template <int rows>
  TACET_DEVICE void write(const SharedTile<rows, width>& tile, int first) const {
    if (!matrix_.moves_in_chunks()) {
      TACET_ROLLED
      for (int n = thread(); n < rows * width; n += threads)
        matrix_.write(first + n / width, n % width, tile.at[n / width][n % width]);
      return;
    }
    TACET_UNROLLED
    for (int down = 0; down < rows; down += rows_at_once) {
      if (!matrix_.holds(first + own_row() + down, own_column())) continue;
      store_aligned(own_start_ + (first + down) * matrix_.stride,
                    load_aligned<Chunk>(&tile.at[own_row() + down][own_column()]));
    }
  }

 private:
  static constexpr int chunks_in_row = width / 8;
  static constexpr int rows_at_once = threads / chunks_in_row;

  TACET_DEVICE static int thread() { return thread_index() & (threads - 1); }
  TACET_DEVICE static int own_row() { return thread() / chunks_in_row; }
  TACET_DEVICE static int own_column() { return thread() % chunks_in_row * 8; }

  template <int rows>
  TACET_DEVICE void fetch_ragged(SharedTile<rows, width>& tile, int first) const {
    if (!matrix_.moves_in_chunks()) {
      TACET_ROLLED
      for (int n = thread(); n < rows * width; n += threads)
        tile.at[n / width][n % width] = Bf16(matrix_.read(first + n / width, n % width));
      return;
    }
    TACET_ROLLED
    for (int down = 0; down < rows; down += rows_at_once) {
      const bool real = matrix_.holds(first + own_row() + down, own_column());
      const char* source = real ? own_start_ + (first + down) * matrix_.stride : matrix_.data;
      copy_async<16>(&tile.at[own_row() + down][own_column()], source, real);
    }
  }

  GlobalMatrix matrix_;
  char* own_start_;  // of this thread's chunk in the first rows
  unsigned own_distance_;
  unsigned short_stride_;  // in 32 bits, an address is one instruction
  int plain_rows_;
};

}  // namespace tacet::kernels::TACET_GPU
