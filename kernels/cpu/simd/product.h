// The small matrix product inside attention tiles. Its factors are in cache already, so unlike a BLAS call
// it copies nothing and goes straight to the registers.
#pragma once

#include "kernels/cpu/simd/registers.h"

namespace tacet::kernels::TACET_TARGET {

/// c = a·b and c += a·b.      a: [m, k],  b: [k, n],  c: [m, n];  n is a multiple of `lanes`
void set_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k);
void add_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k);

/// The same for only the first column of b and c, where the lanes go along a's memory instead. For
/// `set_column` that is along its rows, and k is a multiple of `column_grain`; it clears the other lanes.
/// For `add_column` it is down its columns, and m is such a multiple.
inline constexpr Index column_grain = 4 * lanes;
void set_column(Vectors c, Scalars a, const Real* column, Index m, Index k);
void add_column(Vectors c, Scalars a, Vectors b, Index m, Index k);

/// to[column][row] = from[row][column], for `rows` × `columns` elements.
void transpose(Real* to, Index to_stride, const Real* from, Index from_stride, Index rows, Index columns);

}  // namespace tacet::kernels::TACET_TARGET
