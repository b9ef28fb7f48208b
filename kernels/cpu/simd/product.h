// The small matrix product inside attention tiles. Its factors are in cache already, so unlike a BLAS call
// it copies nothing and goes straight to the registers.
#pragma once

#include "kernels/cpu/simd/registers.h"

namespace tacet::kernels::TACET_TARGET {

/// c = a·b and c += a·b.      a: [m, k],  b: [k, n],  c: [m, n];  n is a multiple of `lanes`
void set_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k);
void add_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k);

/// to[column][row] = from[row][column], for `rows` × `columns` elements.
void transpose(Real* to, Index to_stride, const Real* from, Index from_stride, Index rows, Index columns);

}  // namespace tacet::kernels::TACET_TARGET
