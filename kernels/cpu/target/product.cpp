#include "kernels/cpu/target/product.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

/// A block of c, `rows` × `vectors`, lives in registers while the whole of k goes by.
template <bool add, int rows, int vectors>
TACET_INLINE void block(Real* c, Index c_stride, Scalars a, const Real* b, Index b_stride, Index k) {
  N sums[rows][vectors];
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) {
    sums[i / vectors][i % vectors] = add ? load(c + i / vectors * c_stride + i % vectors * lanes) : N(0);
  }
#pragma GCC unroll 2
  for (Index step = 0; step < k; ++step, a.data += a.column_stride, b += b_stride) {
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; ++i) {
      N& sum = sums[i / vectors][i % vectors];
      sum = multiply_add(a.data[i / vectors * a.row_stride], load(b + i % vectors * lanes), sum);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) {
    store(c + i / vectors * c_stride + i % vectors * lanes, sums[i / vectors][i % vectors]);
  }
}

/// Six rows of two vectors take twelve of sixteen registers, and leave room for the operands.
/// Fewer than eight sums cannot hide a multiply-add's latency, so 8 rows go as 4 + 4 rather than 6 + 2.
template <bool add, int vectors>
void strip(Vectors c, Scalars a, Vectors b, Index m, Index k) {
  const auto take = [&]<int rows>() __attribute__((always_inline)) {
    block<add, rows, vectors>(c.data, c.row_stride, a, b.data, b.row_stride, k);
    c.data += rows * c.row_stride, a.data += rows * a.row_stride, m -= rows;
  };
  while (m >= 6 && m != 8) take.template operator()<6>();
  while (m >= 4) take.template operator()<4>();
  while (m >= 1) take.template operator()<1>();
}

template <bool add>
void product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k) {
  for (; n >= 2 * lanes; n -= 2 * lanes, c.data += 2 * lanes, b.data += 2 * lanes)
    strip<add, 2>(c, a, b, m, k);
  if (n > 0) strip<add, 1>(c, a, b, m, k);
}

}  // namespace

void set_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k) {
  product<false>(c, a, b, m, n, k);
}
void add_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k) {
  product<true>(c, a, b, m, n, k);
}

void transpose(Real* to, Index to_stride, const Real* from, Index from_stride, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) {
#pragma GCC unroll 8
    for (Index column = 0; column < columns; ++column)
      to[column * to_stride + row] = from[row * from_stride + column];
  }
}

}  // namespace tacet::kernels::TACET_TARGET
