#include "kernels/cpu/simd/product.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace tacet::kernels::TACET_TARGET {
namespace {

template <bool add>
[[gnu::flatten]] void tile_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k) {
  each_row_block(m, [&](Index i, auto rows) {
    const Scalars left{a.data + i * a.row_stride, a.row_stride, a.column_stride};
    for (Index j = 0; j < n; j += 2 * lanes) {
      const Vectors to{c.row(i) + j, c.row_stride};
      const Vectors start = add ? to : Vectors{};
      const Vectors right{b.data + j, b.row_stride};
      if (n - j > lanes) {
        multiply_in_registers<rows, 2>(to, start, left, right, k);
      } else {
        multiply_in_registers<rows, 1>(to, start, left, right, k);
      }
    }
  });
}

template <class Element>
TACET_INLINE void transpose_four(Element* to, Index to_stride, const Element* from, Index from_stride) {
#ifdef __SSE__
  if constexpr (std::is_same_v<Element, float>) {
    __m128 a = _mm_loadu_ps(from), b = _mm_loadu_ps(from + from_stride);
    __m128 c = _mm_loadu_ps(from + 2 * from_stride), d = _mm_loadu_ps(from + 3 * from_stride);
    _MM_TRANSPOSE4_PS(a, b, c, d);
    _mm_storeu_ps(to, a);
    _mm_storeu_ps(to + to_stride, b);
    _mm_storeu_ps(to + 2 * to_stride, c);
    _mm_storeu_ps(to + 3 * to_stride, d);
    return;
  }
#endif
  for (int i = 0; i < 16; ++i) to[i % 4 * to_stride + i / 4] = from[i / 4 * from_stride + i % 4];
}

}  // namespace

void set_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k) {
  tile_product<false>(c, a, b, m, n, k);
}
void add_product(Vectors c, Scalars a, Vectors b, Index m, Index n, Index k) {
  tile_product<true>(c, a, b, m, n, k);
}

void transpose(Real* to, Index to_stride, const Real* from, Index from_stride, Index rows, Index columns) {
  const Index whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (Index row = 0; row < whole_rows; row += 4) {
    for (Index column = 0; column < whole_columns; column += 4) {
      transpose_four(to + column * to_stride + row, to_stride, from + row * from_stride + column,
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
