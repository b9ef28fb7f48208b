// The mma policy for inputs that came from f16, such as PyTorch's under autocast. The tensors are f32, and
// are rounded to f16 on their way into shared memory. The products are then those of tensor_cores.h, with f32
// sums and f32 results. The build holds none of these kernels: NVRTC compiles each when it is first used.
#pragma once

#include "kernels/cuda/attention/tensor_cores.h"

namespace tacet::kernels::TACET_GPU {

/// One thread's part in fetching tiles of an f32 matrix, which `threads` threads share.
template <int width, int threads>
class RoundingCopier {
 public:
  TACET_DEVICE explicit RoundingCopier(const GlobalMatrix& matrix)
      : matrix_(matrix), count_(clamp(matrix.width - own_column(), 0, 4)) {
    if (count_ == 4 && is_aligned(matrix.data, 16) && matrix.stride % 16 == 0) count_ = -1;
  }

  /// Copies the rows from `first` on, padded with zeros. All loads come first, so that they overlap.
  template <int rows>
  TACET_DEVICE void fetch(SharedTile<rows, width>& tile, int first) const {
    float values[rows / rows_at_once][4];
    TACET_UNROLLED
    for (int n = 0; n < rows / rows_at_once; ++n) {
      const int row = first + own_row(n);
      const float* from = reinterpret_cast<const float*>(matrix_.row(row)) + own_column();
      load_four(values[n], from, row < matrix_.rows ? count_ : 0);
    }
    TACET_UNROLLED
    for (int n = 0; n < rows / rows_at_once; ++n) {
      const float* x = values[n];
      const Bundle<std::uint32_t, 2> rounded{{pack_f16(x[0], x[1]), pack_f16(x[2], x[3])}};
      store_aligned(&tile.at[own_row(n)][own_column()], rounded);
    }
  }

 private:
  static constexpr int threads_in_row = width / 4;
  static constexpr int rows_at_once = threads / threads_in_row;

  TACET_DEVICE static int own_row(int n) {
    return thread_index() % threads / threads_in_row + n * rows_at_once;
  }
  TACET_DEVICE static int own_column() { return thread_index() % threads_in_row * 4; }

  GlobalMatrix matrix_;
  int count_;  // as `load_four` takes it
};

/// f16 has full precision only from 2⁻¹⁴ to 2¹⁶, and weights and their gradients often lie outside that. So
/// each row of a tile is first multiplied by a power of two, which is exact, to bring its largest element to
/// about 2¹⁴. The whole quad must ask.
struct RowScale {
  float factor, inverse;

  template <class Tile>
  TACET_DEVICE RowScale(const Tile& tile, int i) {
    float largest = 0x1p-34F;  // a greater factor than 2⁴⁸ might overflow the sum, which is scaled too
    TACET_UNROLLED
    for (int j = 0; j < Tile::own_columns; ++j) largest = max(largest, abs(tile(i, j)));
    const std::uint32_t exponent = (bits_of_float(quad_max(largest)) >> 23) - 14;  // with f32's bias of 127
    inverse = float_of_bits(exponent << 23);
    factor = float_of_bits((2 * 127 - exponent) << 23);
  }
};

template <int width>
struct F16Cores : TensorCores<width> {
  static constexpr bool only_bf16 = false;
  static constexpr bool rounds_to_f16 = true;
  static constexpr bool adds_key_rest = false;
  static constexpr int most_warp_rows = 16;  // the fetches need the registers that 32 rows would take

  using StageTile = typename TensorCores<width>::StageTile;
  using StageCopier = RoundingCopier<width, SingleWarps::block_warps * warp_lanes>;

  /// What the rounding in `add_mix` takes from these weights.
  template <class Tile>
  TACET_DEVICE static Tile lost_in_rounding(Tile weights) {
    Tile::each_row([&](int i) {
      const RowScale scale(weights, i);
      TACET_UNROLLED
      for (int j = 0; j < Tile::own_columns; ++j)
        weights(i, j) -= round_to_f16(weights(i, j) * scale.factor) * scale.inverse;
    });
    return weights;
  }

  /// Δ = dy·y of one row, with dy rounded as it is for a = dy·v. Their difference may be far below either.
  TACET_DEVICE static float delta(const GlobalMatrix& dy, const GlobalMatrix& y, int row) {
    float total = 0;
    TACET_UNROLLED
    for (int j = 0; j < width / 4; ++j)
      total += round_to_f16(dy.read(row, column_of(j))) * y.read(row, column_of(j));
    return quad_sum(total);
  }

  template <int rows>
  using UnscaledRows =
      typename TensorCores<width>::template WarpRows<rows, F16, RoundingCopier<width, warp_lanes>>;

  template <int rows>
  class WarpRows {
   public:
    using Output = RegisterTile<rows, width>;

    TACET_DEVICE WarpRows(SharedTile<rows, width>& tile, const GlobalMatrix& from, int first,
                          int first_column)
        : rows_(tile, from, first, first_column), first_(first) {}
    TACET_DEVICE void wait() { rows_.wait(); }

    template <class Tile>
    TACET_DEVICE void add_scores(Tile& tile, const StreamedRows<StageTile>& streamed) const {
      rows_.add_scores(tile, streamed);
    }

    template <class Tile>
    TACET_DEVICE void add_mix(Output& sum, Tile weights, const StreamedRows<StageTile>& streamed) const {
      float inverses[Tile::own_rows];
      Tile::each_row([&](int i) {
        const RowScale scale(weights, i);
        weights.scale_row(i, scale.factor);
        sum.scale_row(i, scale.factor);
        inverses[i] = scale.inverse;
      });
      rows_.add_mix(sum, weights, streamed);
      Tile::each_row([&](int i) { sum.scale_row(i, inverses[i]); });
    }

    TACET_DEVICE void store(const GlobalMatrix& to, const Output& sum) const {
      Output::each([&](int i, int j) { to.write(first_ + row_of(i), column_of(j), sum(i, j)); });
    }

   private:
    UnscaledRows<rows> rows_;
    int first_;
  };
};

}  // namespace tacet::kernels::TACET_GPU
