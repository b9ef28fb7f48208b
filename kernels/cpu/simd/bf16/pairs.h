// Products in bf16, with AVX512-BF16. This folder is compiled only into the target avx512.
//
// Each lane of the instruction multiplies two neighbouring bf16 by two others, and adds both products to an
// f32. So with the elements of both factors paired along k, a product is an f32 product of half the depth.
// A pair takes 32 bits, and is moved about as if it were a Real.
#pragma once

#include "kernels/cpu/simd/factor.h"

namespace tacet::kernels::TACET_TARGET {

inline constexpr bool has_bf16_folder = lanes == 16;

/// The packers take this many columns at once: a register of bf16.
inline constexpr Index panel_columns = 32;

/// to[i][j] = (from[2i][j], from[2i + 1][j]). `from` has contiguous rows. Zeros make up the last pair, and
/// the last panel of columns.
void pair_rows(Vectors to, Factor from, Index rows, Index columns);

/// a, [m, k], as pairs along k. It is read where it lies if that can be done, and else copied into `room`.
Scalars pair_columns(Factor a, Index m, Index k, Real* room);

struct ProductSize {
  Index m, n, k;
};

/// c = a·b or c += a·b inside a tile, with both factors rounded to bf16.
void rounded_product(Vectors c, bool adds, Factor a, Vectors b, ProductSize size, Real* a_room, Real* b_room);

}  // namespace tacet::kernels::TACET_TARGET
