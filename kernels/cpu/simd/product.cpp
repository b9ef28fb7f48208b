#include "kernels/cpu/simd/product.h"

#include <cstring>

namespace tacet::kernels::TACET_TARGET {
namespace {

// A strip is four columns of `strip_rows` rows.
#if defined(__AVX__) && !defined(TACET_F64)

constexpr Index strip_rows = 8;

/// Each half of a register turns a square of its own.
TACET_INLINE void transpose_strip(Real* to, Index to_stride, const Real* from, Index from_stride) {
  __m256 row[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i)
    row[i] = _mm256_loadu2_m128(from + (i + 4) * from_stride, from + i * from_stride);
  const __m256 left01 = _mm256_unpacklo_ps(row[0], row[1]);
  const __m256 left23 = _mm256_unpacklo_ps(row[2], row[3]);
  const __m256 right01 = _mm256_unpackhi_ps(row[0], row[1]);
  const __m256 right23 = _mm256_unpackhi_ps(row[2], row[3]);
  _mm256_storeu_ps(to, _mm256_shuffle_ps(left01, left23, 0x44));
  _mm256_storeu_ps(to + to_stride, _mm256_shuffle_ps(left01, left23, 0xEE));
  _mm256_storeu_ps(to + 2 * to_stride, _mm256_shuffle_ps(right01, right23, 0x44));
  _mm256_storeu_ps(to + 3 * to_stride, _mm256_shuffle_ps(right01, right23, 0xEE));
}

#else

constexpr Index strip_rows = 4;

/// In the compiler's own vectors, whose shuffles serve SSE and NEON alike.
TACET_INLINE void transpose_strip(Real* to, Index to_stride, const Real* from, Index from_stride) {
  using Four = Real __attribute__((vector_size(4 * sizeof(Real))));
  Four row[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(&row[i], from + i * from_stride, sizeof(Four));
  const Four left01 = __builtin_shufflevector(row[0], row[1], 0, 4, 1, 5);
  const Four left23 = __builtin_shufflevector(row[2], row[3], 0, 4, 1, 5);
  const Four right01 = __builtin_shufflevector(row[0], row[1], 2, 6, 3, 7);
  const Four right23 = __builtin_shufflevector(row[2], row[3], 2, 6, 3, 7);
  const Four column[] = {__builtin_shufflevector(left01, left23, 0, 1, 4, 5),
                         __builtin_shufflevector(left01, left23, 2, 3, 6, 7),
                         __builtin_shufflevector(right01, right23, 0, 1, 4, 5),
                         __builtin_shufflevector(right01, right23, 2, 3, 6, 7)};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(to + i * to_stride, &column[i], sizeof(Four));
}

#endif

}  // namespace

void set_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k) {
  tile_product<false>(c, a, b, m, n, k);
}
void add_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k) {
  tile_product<true>(c, a, b, m, n, k);
}

void set_column(Vectors c, Scalars a, const Real* column, Index m, Index k) {
  for (Index i = 0; i < m; ++i) {
    const Real* row = a.data + i * a.row_stride;
    N sum = 0;
#pragma GCC unroll 4
    for (Index step = 0; step < k; step += lanes)
      sum = multiply_add(load(row + step), load(column + step), sum);
    store(c.row(i), N(0));
    c.row(i)[0] = lane_sum(sum);
  }
}

void add_column(Vectors c, Scalars a, Vectors b, Index m, Index k) {
  for (Index first = 0; first < m; first += column_grain) {
    Real sums[column_grain] = {};
    const Vectors a_transposed{const_cast<Real*>(a.data) + first, a.column_stride};
    multiply_in_registers<1, column_grain / lanes>({sums, 0}, {}, b.scalars().transposed(), a_transposed, k);
    for (Index i = 0; i < column_grain; ++i) c.row(first + i)[0] += sums[i];
  }
}

void transpose(Real* to, Index to_stride, const Real* from, Index from_stride, Index rows, Index columns) {
  const Index whole_rows = rows / strip_rows * strip_rows, whole_columns = columns / 4 * 4;
  for (Index row = 0; row < whole_rows; row += strip_rows) {
    for (Index column = 0; column < whole_columns; column += 4) {
      transpose_strip(to + column * to_stride + row, to_stride, from + row * from_stride + column,
                      from_stride);
    }
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      to[column * to_stride + row] = from[row * from_stride + column];
    }
  }
}

}  // namespace tacet::kernels::TACET_TARGET
