#include "kernels/cpu/simd/bf16/pairs.h"

#include "kernels/cpu/simd/bf16/instructions.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

/// Pairs the elements `first`, `first` + 1, … of two registers.
TACET_INLINE __m512i interleaved(__m512i upper, __m512i lower, std::uint32_t first) {
  const Bits column = lane_numbers<std::uint32_t>() + Bits(first);
  const Bits places = column * Bits(0x10001) + Bits(panel_columns << 16);
  return _mm512_permutex2var_epi16(upper, places.lanes, lower);
}

template <class Element>
void pair_rows_of(Vectors to, Factor from, Index rows, Index columns) {
  for (Index c = 0; c < columns; c += panel_columns) {
    const __mmask32 wanted = first_columns(columns - c);
    for (Index i = 0; i < rows; i += 2) {
      const __m512i upper = load_panel(from.row<Element>(i) + c, wanted);
      const __m512i lower =
          i + 1 < rows ? load_panel(from.row<Element>(i + 1) + c, wanted) : _mm512_setzero_si512();
      _mm512_storeu_si512(to.row(i / 2) + c, interleaved(upper, lower, 0));
      _mm512_storeu_si512(to.row(i / 2) + c + lanes, interleaved(upper, lower, lanes));
    }
  }
}

template <class Element>
void round_rows(Vectors to, Factor from, Index rows, Index columns) {
  for (Index c = 0; c < columns; c += panel_columns) {
    const __mmask32 wanted = first_columns(columns - c);
    for (Index i = 0; i < rows; ++i)
      _mm512_storeu_si512(to.row(i) + c / 2, load_panel(from.row<Element>(i) + c, wanted));
  }
}

}  // namespace

void pair_rows(Vectors to, Factor from, Index rows, Index columns) {
  if (from.is_bf16) return pair_rows_of<Bf16>(to, from, rows, columns);
  pair_rows_of<Real>(to, from, rows, columns);
}

Scalars pair_columns(Factor a, Index m, Index k, Real* room) {
  if (a.column_stride != 1) {
    const Vectors pairs{room, round_up(m, panel_columns)};
    pair_rows(pairs, a.transposed(), k, m);
    return pairs.scalars().transposed();
  }
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(a.data) % sizeof(Real) == 0;
  if (a.is_bf16 && is_aligned && a.row_stride % 2 == 0 && k % 2 == 0)
    return {static_cast<const Real*>(a.data), a.row_stride / 2, 1};
  const Vectors pairs{room, round_up(k, panel_columns) / 2};
  (a.is_bf16 ? round_rows<Bf16> : round_rows<Real>)(pairs, a, m, k);
  return pairs.scalars();
}

[[gnu::flatten]] void rounded_product(Vectors c, bool adds, Factor a, Vectors b, ProductSize size,
                                      Real* a_room, Real* b_room) {
  const auto [m, n, k] = size;
  const Vectors b_pairs{b_room, round_up(n, panel_columns)};
  pair_rows_of<Real>(b_pairs, b.scalars(), k, n);
  const Scalars a_pairs = pair_columns(a, m, k, a_room);
  if (adds) return tile_product<true, AddPairs>(c, a_pairs, b_pairs, m, n, ceil_div(k, 2));
  tile_product<false, AddPairs>(c, a_pairs, b_pairs, m, n, ceil_div(k, 2));
}

}  // namespace tacet::kernels::TACET_TARGET
