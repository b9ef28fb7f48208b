// The small matrix product inside attention tiles. Its factors are in cache already, so unlike a BLAS call
// it copies nothing and goes straight to the registers.
#pragma once

#include "kernels/cpu/target/lanes.h"

namespace tacet::kernels::TACET_TARGET {

/// Read one element at a time, so any strides will do: swapping them transposes.
struct Scalars {
  const Real* data;
  Index row_stride, column_stride;

  Scalars transposed() const { return {data, column_stride, row_stride}; }
};

/// Read and written a vector at a time, so rows are padded to whole vectors.
struct Vectors {
  Real* data;
  Index row_stride;

  Real* row(Index index) const { return data + index * row_stride; }
  Scalars scalars() const { return {data, row_stride, 1}; }
};

/// c = a·b and c += a·b.      a: [m, k],  b: [k, n],  c: [m, n];  n is a multiple of `lanes`
void set_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k);
void add_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k);

/// to[column][row] = from[row][column], for `rows` × `columns` elements.
void transpose(Real* to, Index to_stride, const Real* from, Index from_stride, Index rows, Index columns);

}  // namespace tacet::kernels::TACET_TARGET
