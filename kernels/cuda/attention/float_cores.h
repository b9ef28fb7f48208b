// The general mma policy: the products of tensor_cores.h by ordinary f32 multiply-adds, for either element
// type and any width. It is much slower. A block computes 64 columns of a result, so a wider head takes
// several blocks, and each of them works out the same scores.
#pragma once

#include "kernels/cuda/attention/single_warps.h"

namespace tacet::kernels::TACET_GPU {

struct FloatCores : SingleWarps {
  static constexpr bool only_bf16 = false;
  static constexpr bool takes_time_stamps = true;
  static constexpr bool adds_key_rest = false;
  static constexpr int output_width = 64;
  static constexpr int most_warp_rows = 16;
  static constexpr int stage_rows = 32;
  static constexpr bool borrows_stage = false;

  /// Nothing is staged for the block: each warp brings in a piece of 32 columns at a time, as it needs them.
  static constexpr int piece = warp_lanes;
  struct StageTile {};
  struct StageCopier {
    TACET_DEVICE explicit StageCopier(const GlobalMatrix&) {}
    TACET_DEVICE void fetch(StageTile&, int) const {}
  };

  /// Both are padded against bank conflicts.
  struct alignas(16) Pieces {
    float left[most_warp_rows][piece + 4];
    float right[stage_rows][piece + 4];
  };
  template <int rows, int matrices>
  struct GroupMemory {
    Pieces pieces;
    TACET_DEVICE Pieces& operator[](int) { return pieces; }
  };

  template <int rows>
  class WarpRows {
   public:
    using Scores = RegisterTile<rows, stage_rows>;
    using Output = RegisterTile<rows, output_width>;
    using OutputPiece = RegisterTile<rows, piece>;

    TACET_DEVICE WarpRows(Pieces& pieces, const GlobalMatrix& from, int first, int first_column)
        : pieces_(pieces), matrix_(from), first_(first), first_column_(first_column) {}
    TACET_DEVICE void wait() {}

    /// Adds column after column, so that swapping the factors changes no bit.
    TACET_DEVICE void add_scores(Scores& tile, const StreamedRows<StageTile>& streamed) const {
      using Four = Bundle<float, 4>;
      TACET_ROLLED
      for (int column = 0; column < matrix_.width; column += piece) {
        sync_warp();  // the last piece has been read
        fetch(pieces_.left, matrix_, first_, column);
        fetch(pieces_.right, streamed.matrix, streamed.first, column);
        sync_warp();  // a lane wrote a column, and reads rows
        TACET_ROLLED
        for (int c = 0; c < piece && column + c < matrix_.width; c += 4) {
          Scores::each([&](int i, int j) {
            const auto a = load_aligned<Four>(&pieces_.left[row_of(i)][c]);
            const auto b = load_aligned<Four>(&pieces_.right[column_of(j)][c]);
            TACET_UNROLLED
            for (int n = 0; n < 4; ++n) tile(i, j) += a.at[n] * b.at[n];
          });
        }
      }
    }

    TACET_DEVICE void add_mix(Output& sum, const Scores& weights,
                              const StreamedRows<StageTile>& streamed) const {
      sync_warp();  // the last piece has been read
      Scores::each([&](int i, int j) { pieces_.left[row_of(i)][column_of(j)] = weights(i, j); });
      TACET_UNROLLED
      for (int column = 0; column < output_width; column += piece) {
        if (first_column_ + column >= streamed.matrix.width) break;
        fetch(pieces_.right, streamed.matrix, streamed.first, first_column_ + column);
        sync_warp();  // both factors were written by other lanes
        TACET_ROLLED
        for (int k = 0; k < stage_rows; ++k) {
          OutputPiece::each([&](int i, int j) {
            sum(i, column / 4 + j) += pieces_.left[row_of(i)][k] * pieces_.right[k][column_of(j)];
          });
        }
        sync_warp();  // the next piece overwrites this one
      }
    }

    TACET_DEVICE void store(const GlobalMatrix& to, const Output& sum) const {
      TACET_UNROLLED
      for (int column = 0; column < output_width; column += piece) {
        sync_warp();  // the last piece has been read
        OutputPiece::each(
            [&](int i, int j) { pieces_.left[row_of(i)][column_of(j)] = sum(i, column / 4 + j); });
        sync_warp();  // a quad wrote a row, and a lane reads a column
        TACET_ROLLED
        for (int row = 0; row < rows; ++row)
          to.write(first_ + row, first_column_ + column + lane_index(), pieces_.left[row][lane_index()]);
      }
    }

   private:
    /// Each lane copies one column, with four loads in flight.
    template <int count>
    TACET_DEVICE static void fetch(float (&to)[count][piece + 4], const GlobalMatrix& from, int first,
                                   int column) {
      TACET_ROLLED
      for (int row = 0; row < count; row += 4) {
        float values[4];
        TACET_UNROLLED
        for (int n = 0; n < 4; ++n) values[n] = from.read(first + row + n, column + lane_index());
        TACET_UNROLLED
        for (int n = 0; n < 4; ++n) to[row + n][lane_index()] = values[n];
      }
    }

    Pieces& pieces_;
    GlobalMatrix matrix_;
    int first_, first_column_;
  };
};

}  // namespace tacet::kernels::TACET_GPU
