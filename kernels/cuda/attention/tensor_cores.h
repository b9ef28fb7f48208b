// The fast mma policy: matrix products of bf16 on the tensor cores, for heads of up to `width` columns.
//
// An *mma policy* gives the kernels their two matrix products, and knows nothing of rules. A warp owns some
// rows of one matrix, its `WarpRows`, while the rows of another stream past:
//
//   own.add_scores(tile, streamed)          tile += own·streamedᵀ
//   own.add_mix(sum, weights, streamed)     sum += weights·streamed
//   own.store(matrix, sum)                  writes the warp's rows of a result
#pragma once

#include "kernels/attention.h"
#include "kernels/cuda/attention/shared_tile.h"
#include "kernels/cuda/attention/single_warps.h"

namespace tacet::kernels::TACET_GPU {

template <int width>
struct TensorCores : SingleWarps {
  static constexpr bool only_bf16 = true;
  static constexpr bool takes_time_stamps = false;
  static constexpr bool adds_key_rest = width <= widest_key_rest;
  static constexpr int output_width = width;
  static constexpr int most_warp_rows = 32;
  static constexpr int stage_rows = width <= 64 ? 64 : 32;  // 64 of the widest would not fit every card
  /// Whether a warp's own rows move on from shared memory to registers. The widest sums leave no room.
  static constexpr bool keeps_rows_in_registers = width <= 64;
  static constexpr bool borrows_stage = keeps_rows_in_registers;

  /// Streamed rows, which the whole block fetches and reads.
  using StageTile = SharedTile<stage_rows, width>;
  using StageCopier = TileCopier<width, block_warps * warp_lanes>;

  /// The shared memory of one warp that owns rows of `matrices` matrices.
  template <int rows, int matrices>
  using GroupMemory = SharedTile<rows, width>[matrices];

  /// Only f16_cores.h chooses another `Element` and `Copier`.
  template <int rows, class Element = Bf16, class Copier = TileCopier<width, warp_lanes>>
  class WarpRows {
   public:
    /// Starts to fetch the rows; `wait` must follow.
    TACET_DEVICE WarpRows(SharedTile<rows, width>& tile, const GlobalMatrix& from, int first,
                          int /*first_column*/)
        : tile_(tile), first_(first) {
      Copier(from).fetch(tile, first);
    }
    TACET_DEVICE void wait() {
      wait_for_copies();
      sync_warp();  // a lane has waited for its own copies alone, and is about to read those of the others
      if constexpr (keeps_rows_in_registers) {
        TACET_UNROLLED
        for (int k = 0; k < width / 16; ++k) factors_[k] = load_factors(k);
      }
    }

    template <int columns>
    TACET_DEVICE void add_scores(RegisterTile<rows, columns>& tile,
                                 const StreamedRows<StageTile>& streamed) const {
      TACET_UNROLLED
      for (int k = 0; k < width / 16; ++k) {
        const LeftFactors a = keeps_rows_in_registers ? factors_[k] : load_factors(k);
        TACET_UNROLLED
        for (int n = 0; n < columns / 16; ++n) {
          std::uint32_t b[4];
          load_matrices(b, streamed.tile.find(streamed.offset + 16 * n, 16 * k, along_first_));
          multiply(tile, n, a, b);
        }
      }
    }

    /// Two fragments of a result, rounded, are one fragment of a left factor: no number changes lanes.
    template <int columns>
    TACET_DEVICE void add_mix(RegisterTile<rows, width>& sum, const RegisterTile<rows, columns>& weights,
                              const StreamedRows<StageTile>& streamed) const {
      TACET_UNROLLED
      for (int k = 0; k < columns / 16; ++k) {
        LeftFactors a;
        TACET_UNROLLED
        for (int n = 0; n < rows / 4; ++n) {
          const float* pair = weights.fragments[n / 4][2 * k + n % 4 / 2] + n % 2 * 2;
          a.fragments[n / 4][n % 4] = pack<Element>(pair[0], pair[1]);
        }
        TACET_UNROLLED
        for (int n = 0; n < width / 16; ++n) {
          std::uint32_t b[4];
          load_matrices_transposed(b, streamed.tile.find(streamed.offset + 16 * k, 16 * n, down_first_));
          multiply(sum, n, a, b);
        }
      }
    }

    /// Goes by way of the warp's shared memory, so that global memory sees whole rows. It comes last.
    TACET_DEVICE void store(const GlobalMatrix& to, const RegisterTile<rows, width>& sum) const {
      sync_warp();  // every lane has finished reading what was there
      RegisterTile<rows, width>::each([&](int i, int j) {
        if (j % 2 == 0)
          store_aligned(&tile_.at[row_of(i)][column_of(j)], pack_bf16(sum(i, j), sum(i, j + 1)));
      });
      sync_warp();  // a row was written by a quad, and is read by other lanes
      TileCopier<width, warp_lanes>(to).write(tile_, first_);
    }

   private:
    /// One lane's part of 16 columns of the warp's rows.
    struct LeftFactors {
      std::uint32_t fragments[rows / 16][4];
    };

    TACET_DEVICE LeftFactors load_factors(int k) const {
      LeftFactors a;
      TACET_UNROLLED
      for (int m = 0; m < rows / 16; ++m)
        load_matrices(a.fragments[m], tile_.find(16 * m, 16 * k, down_first_));
      return a;
    }

    /// Adds to columns 16n … 16n + 15. `b` is two right factors side by side, so with 32 rows one load from
    /// shared memory feeds four instructions.
    template <int columns>
    TACET_DEVICE static void multiply(RegisterTile<rows, columns>& sum, int n, const LeftFactors& a,
                                      const std::uint32_t (&b)[4]) {
      TACET_UNROLLED
      for (int m = 0; m < rows / 16; ++m) {
        multiply_fragments<Element>(sum.fragments[m][2 * n], a.fragments[m], b[0], b[1]);
        multiply_fragments<Element>(sum.fragments[m][2 * n + 1], a.fragments[m], b[2], b[3]);
      }
    }

    SharedTile<rows, width>& tile_;
    int first_;
    LeftFactors factors_[width / 16];
    // The row that this lane names in a load of 16×16, whose four 8×8 matrices come in one of two orders.
    unsigned down_first_ = StageTile::distance(lane_index() & 15, (lane_index() >> 4) * 8);
    unsigned along_first_ =
        StageTile::distance((lane_index() & 7) + (lane_index() >> 4) * 8, lane_index() & 8);
  };
};

}  // namespace tacet::kernels::TACET_GPU
