// The fast engine: matrix products of bf16 on the tensor cores, for heads of up to `width` columns.
//
// An *engine* gives the skeletons their two products, and knows nothing of rules. A warp holds 16 rows of
// one matrix (`Held`) while the rows of another stream past (a `Slab` at a time):
//
//   held.times<n>(slab)                  a Tile of held·slabᵀ, for n rows of the slab
//   held.accumulate(sum, tile, slab)     sum += tile·slab
//   held.store(matrix, sum)              writes the warp's 16 rows of a result
#pragma once

#include "kernels/cuda/attention/tile.h"

namespace tacet::kernels::TACET_GPU {

/// Rows of bf16 in shared memory. The 16 bytes of padding put any eight rows that `load_matrices` reads
/// together into eight different groups of banks.
template <int rows, int width>
struct alignas(16) SharedRows {
  static constexpr int chunks = width / 8;  // in a row
  Bf16 at[rows][width + 8];

  /// Starts to copy the rows from `first` on, padded with zeros. `threads` threads share the work.
  template <int threads>
  TACET_DEVICE void fetch(const Matrix& from, int first) {
    const int thread = thread_index() & (threads - 1);
    if (!from.moves_in_chunks()) {
      TACET_ROLLED
      for (int i = thread; i < rows * width; i += threads)
        at[i / width][i % width] = Bf16(from.read(first + i / width, i % width));
      return;
    }
    constexpr int rows_at_once = threads / chunks;
    const int top = thread / chunks, column = thread % chunks * 8;
    if (first + rows > from.rows || from.width < width) {
      TACET_ROLLED
      for (int row = top; row < rows; row += rows_at_once) {
        const bool real = from.holds(first + row, column);
        copy_async<16>(&at[row][column], real ? from.row(first + row) + sizeof(Bf16) * column : from.data,
                       real);
      }
      return;
    }
    const char* source = from.row(first + top) + sizeof(Bf16) * column;  // the usual case has no test in it
    TACET_UNROLLED
    for (int down = 0; down < rows; down += rows_at_once, source += rows_at_once * from.stride)
      copy_async<16>(&at[top + down][column], source, true);
  }

  /// One warp copies these rows out, as rows `first` and on.
  TACET_DEVICE void write(const Matrix& to, int first) const {
    if (!to.moves_in_chunks()) {
      TACET_ROLLED
      for (int i = lane_index(); i < rows * width; i += warp_lanes)
        to.write(first + i / width, i % width, at[i / width][i % width]);
      return;
    }
    const int top = lane_index() / chunks, column = lane_index() % chunks * 8;
    TACET_UNROLLED
    for (int down = 0; down < rows; down += warp_lanes / chunks) {
      if (to.holds(first + top + down, column))
        store_aligned(to.row(first + top + down) + sizeof(Bf16) * column,
                      load_aligned<Chunk>(&at[top + down][column]));
    }
  }
};

/// One lane's part of 16×16 bf16.
using Square = Bundle<std::uint32_t, 4>;

template <int width>
struct TensorCores {
  static constexpr bool only_bf16 = true, takes_stamps = false;
  static constexpr int output_width = width;
  static constexpr int panel_rows = width <= 64 ? 64 : 32;  // 64 of the widest would not fit every card

  /// Streamed rows, which the whole block fetches and reads.
  using Panel = SharedRows<panel_rows, width>;
  TACET_DEVICE static void fetch(Panel& panel, const Matrix& from, int first) {
    panel.template fetch<block_threads>(from, first);
  }

  /// The shared memory of one warp that holds `count` matrices. No other warp touches it.
  using Home = SharedRows<warp_rows, width>;
  template <int count>
  struct Desk {
    Home homes[count];
    TACET_DEVICE Home& operator[](int i) { return homes[i]; }
  };

  class Held {
   public:
    /// Starts to fetch the rows; `arrive` must follow.
    TACET_DEVICE Held(Home& home, const Matrix& from, int first, int /*first_column*/)
        : home_(home), first_(first) {
      home.template fetch<warp_lanes>(from, first);
    }
    TACET_DEVICE void arrive() {
      wait_for_copies();
      sync_warp();  // a lane has waited for its own copies alone, and is about to read those of the others
      if constexpr (in_registers) {
        TACET_UNROLLED
        for (int k = 0; k < width / 16; ++k) squares_[k] = load_square(k);
      }
    }

    template <int count>
    TACET_DEVICE Tile<count> times(const Slab<Panel>& slab) const {
      // The four 8×8 matrices of a load are the two halves of b, for two fragments side by side.
      const int row = slab.offset + (lane_index() & 7) + (lane_index() >> 4) * 8, column = lane_index() & 8;
      Tile<count> product{};
      TACET_UNROLLED
      for (int k = 0; k < width / 16; ++k) {
        const Square a = in_registers ? squares_[k] : load_square(k);
        TACET_UNROLLED
        for (int n = 0; n < count / 16; ++n) {
          std::uint32_t b[4];
          load_matrices(b, &slab.panel.at[row + 16 * n][column + 16 * k]);
          multiply_fragments(product.fragments[2 * n], a.at, b[0], b[1]);
          multiply_fragments(product.fragments[2 * n + 1], a.at, b[2], b[3]);
        }
      }
      return product;
    }

    /// Two fragments of a result, rounded, are one fragment of a left factor: no number changes lanes.
    template <int count>
    TACET_DEVICE void accumulate(Tile<width>& sum, const Tile<count>& tile, const Slab<Panel>& slab) const {
      const int row = slab.offset + (lane_index() & 15), column = (lane_index() >> 4) * 8;
      TACET_UNROLLED
      for (int k = 0; k < count / 16; ++k) {
        const float *left = tile.fragments[2 * k], *right = tile.fragments[2 * k + 1];
        const std::uint32_t a[4] = {pack_bf16(left[0], left[1]), pack_bf16(left[2], left[3]),
                                    pack_bf16(right[0], right[1]), pack_bf16(right[2], right[3])};
        TACET_UNROLLED
        for (int n = 0; n < width / 16; ++n) {
          std::uint32_t b[4];
          load_matrices_transposed(b, &slab.panel.at[row + 16 * k][column + 16 * n]);
          multiply_fragments(sum.fragments[2 * n], a, b[0], b[1]);
          multiply_fragments(sum.fragments[2 * n + 1], a, b[2], b[3]);
        }
      }
    }

    /// Goes by way of the held rows' shared memory, so that global memory sees whole rows. It comes last.
    TACET_DEVICE void store(const Matrix& to, const Tile<width>& sum) const {
      sync_warp();  // every lane has finished reading the held rows
      Tile<width>::each([&](int half, int slot) {
        if (slot % 2 == 0)
          store_aligned(&home_.at[row_of(half)][column_of(slot)],
                        pack_bf16(sum(half, slot), sum(half, slot + 1)));
      });
      sync_warp();  // a row was written by a quad, and is read by other lanes
      home_.write(to, first_);
    }

   private:
    static constexpr bool in_registers = width <= 64;  // the widest sums leave no room

    /// Columns 16k … 16k + 15 of the held rows, as a left factor.
    TACET_DEVICE Square load_square(int k) const {
      Square square;
      load_matrices(square.at, &home_.at[lane_index() & 15][16 * k + (lane_index() >> 4) * 8]);
      return square;
    }

    Home& home_;
    int first_;
    Square squares_[width / 16];
  };
};

}  // namespace tacet::kernels::TACET_GPU
