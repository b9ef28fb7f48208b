// The general engine: the products of tensor_cores.h by ordinary f32 multiply-adds, for either element type
// and any width. It is much slower. A block computes 64 columns of a result, so a wider head takes several
// blocks, and each of them works out the same scores.
#pragma once

#include "kernels/cuda/attention/tile.h"

namespace tacet::kernels::TACET_GPU {

struct FloatCores {
  static constexpr bool only_bf16 = false, takes_stamps = true;
  static constexpr int output_width = 64, panel_rows = 32;

  /// Nothing is staged for the block: each warp brings in 32 columns at a time, as it needs them.
  struct Panel {};
  TACET_DEVICE static void fetch(Panel&, const Matrix&, int) {}

  static constexpr int piece = warp_lanes;
  struct alignas(16) Home {
    float left[warp_rows][piece + 4], right[panel_rows][piece + 4];  // padded against bank conflicts
  };
  template <int count>
  struct Desk {
    Home home;
    TACET_DEVICE Home& operator[](int) { return home; }
  };

  class Held {
   public:
    TACET_DEVICE Held(Home& home, const Matrix& from, int first, int first_column)
        : home_(home), matrix_(from), first_(first), first_column_(first_column) {}
    TACET_DEVICE void arrive() {}

    /// Adds column after column, so that swapping the factors changes no bit.
    template <int count>
    TACET_DEVICE Tile<count> times(const Slab<Panel>& slab) const {
      static_assert(count == panel_rows);
      using Four = Bundle<float, 4>;
      Tile<count> product{};
      TACET_ROLLED
      for (int column = 0; column < matrix_.width; column += piece) {
        sync_warp();  // the last piece has been read
        stage(home_.left, matrix_, first_, column);
        stage(home_.right, slab.matrix, slab.first, column);
        sync_warp();  // a lane wrote a column, and reads rows
        TACET_ROLLED
        for (int c = 0; c < piece && column + c < matrix_.width; c += 4) {
          Tile<count>::each([&](int half, int slot) {
            const Four a = load_aligned<Four>(&home_.left[row_of(half)][c]),
                       b = load_aligned<Four>(&home_.right[column_of(slot)][c]);
            TACET_UNROLLED
            for (int i = 0; i < 4; ++i) product(half, slot) += a.at[i] * b.at[i];
          });
        }
      }
      return product;
    }

    TACET_DEVICE void accumulate(Tile<output_width>& sum, const Tile<panel_rows>& tile,
                                 const Slab<Panel>& slab) const {
      sync_warp();  // the last piece has been read
      Tile<panel_rows>::each(
          [&](int half, int slot) { home_.left[row_of(half)][column_of(slot)] = tile(half, slot); });
      TACET_UNROLLED
      for (int column = 0; column < output_width; column += piece) {
        if (first_column_ + column >= slab.matrix.width) break;
        stage(home_.right, slab.matrix, slab.first, first_column_ + column);
        sync_warp();  // both factors were written by other lanes
        TACET_ROLLED
        for (int k = 0; k < panel_rows; ++k) {
          Tile<piece>::each([&](int half, int slot) {
            sum(half, column / 4 + slot) += home_.left[row_of(half)][k] * home_.right[k][column_of(slot)];
          });
        }
        sync_warp();  // the next piece overwrites this one
      }
    }

    TACET_DEVICE void store(const Matrix& to, const Tile<output_width>& sum) const {
      TACET_UNROLLED
      for (int column = 0; column < output_width; column += piece) {
        sync_warp();  // the last piece has been read
        Tile<piece>::each([&](int half, int slot) {
          home_.left[row_of(half)][column_of(slot)] = sum(half, column / 4 + slot);
        });
        sync_warp();  // a quad wrote a row, and a lane reads a column
        TACET_ROLLED
        for (int row = 0; row < warp_rows; ++row)
          to.write(first_ + row, first_column_ + column + lane_index(), home_.left[row][lane_index()]);
      }
    }

   private:
    /// Each lane copies one column, with four loads in flight.
    template <int rows>
    TACET_DEVICE static void stage(float (&to)[rows][piece + 4], const Matrix& from, int first, int column) {
      TACET_ROLLED
      for (int row = 0; row < rows; row += 4) {
        float values[4];
        TACET_UNROLLED
        for (int i = 0; i < 4; ++i) values[i] = from.read(first + row + i, column + lane_index());
        TACET_UNROLLED
        for (int i = 0; i < 4; ++i) to[row + i][lane_index()] = values[i];
      }
    }

    Home& home_;
    Matrix matrix_;
    int first_, first_column_;
  };
};

}  // namespace tacet::kernels::TACET_GPU
