// The innermost loop of every product on the CPU: a block of the result stays in registers throughout.
#pragma once

#include "kernels/cpu/simd/lanes.h"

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

/// sum + a·b, in each lane. Products in bf16 have another instruction in its place.
struct MultiplyAdd {
  TACET_INLINE N operator()(N a, N b, N sum) const { return multiply_add(a, b, sum); }
};

/// sums += a·b      sums: [rows, vectors·lanes],  a: [rows, k]
template <class Step, int rows, int vectors>
TACET_INLINE void add_in_registers(N (&sums)[rows][vectors], Scalars a, Vectors b, Index k) {
#pragma GCC unroll 4
  for (Index step = 0; step < k; ++step, a.data += a.column_stride, b.data += b.row_stride) {
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; ++i) {
      N& sum = sums[i / vectors][i % vectors];
      sum = Step()(a.data[i / vectors * a.row_stride], load(b.data + i % vectors * lanes), sum);
    }
  }
}

/// c = start + a·b, or just a·b if `start` is null.
template <int rows, int vectors, class Step = MultiplyAdd>
TACET_INLINE void multiply_in_registers(Vectors c, Vectors start, Scalars a, Vectors b, Index k) {
  N sums[rows][vectors];
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) {
    sums[i / vectors][i % vectors] =
        start.data != nullptr ? load(start.row(i / vectors) + i % vectors * lanes) : N(0);
  }
  add_in_registers<Step>(sums, a, b, k);
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i)
    store(c.row(i / vectors) + i % vectors * lanes, sums[i / vectors][i % vectors]);
}

/// Calls visit(first, rows), with `rows` a compile-time constant, for blocks that cover m rows. Six rows of
/// two vectors take twelve of sixteen registers, and leave room for the operands. Fewer than eight sums
/// cannot hide a multiply-add's latency, so eight rows go as 4 + 4 rather than 6 + 2.
TACET_INLINE void each_row_block(Index m, auto visit) {
  Index first = 0;
#if defined(__AVX512F__) || defined(__aarch64__)
  // These have 32 registers. Twelve rows would fit, or six of four vectors, but gain nothing on AVX-512.
  for (; m - first >= 8; first += 8) visit(first, std::integral_constant<int, 8>{});
#endif
  for (; m - first >= 6 && m - first != 8; first += 6) visit(first, std::integral_constant<int, 6>{});
  for (; m - first >= 4; first += 4) visit(first, std::integral_constant<int, 4>{});
  for (; first < m; ++first) visit(first, std::integral_constant<int, 1>{});
}

/// c = a·b, or c += a·b, for any m and whole vectors of n.
template <bool add, class Step = MultiplyAdd>
[[gnu::flatten]] void tile_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k) {
  each_row_block(m, [&](Index i, auto rows) {
    const Scalars left{a.data + i * a.row_stride, a.row_stride, a.column_stride};
    for (Index j = 0; j < n; j += 2 * lanes) {
      const Vectors to{c.row(i) + j, c.row_stride};
      const Vectors start = add ? to : Vectors{};
      const Vectors right{b.data + j, b.row_stride};
      if (n - j > lanes) {
        multiply_in_registers<rows, 2, Step>(to, start, left, right, k);
      } else {
        multiply_in_registers<rows, 1, Step>(to, start, left, right, k);
      }
    }
  });
}

}  // namespace tacet::kernels::TACET_TARGET
