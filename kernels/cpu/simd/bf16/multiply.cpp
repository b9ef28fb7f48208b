// The dense product of bf16 factors. It is blocked as ../multiply.cpp is, but its sums stay in f32 until the
// last of them is made, and only then are rounded.
#include <cstring>

#include "kernels/cpu/simd/bf16/instructions.h"
#include "kernels/cpu/simd/entries.h"
#include "kernels/cpu/simd/upcoming.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

constexpr Index panel = panel_columns;
constexpr Index block_pairs = 96 * 1024;  // of b
constexpr Index chunk = 32;               // rows of a that are paired at once
static_assert(block_pairs + chunk * deepest_bf16_block / 2 <= multiply_scratch);

Factor factor_of(const Matrices& x, DType dtype) {
  const Factor stored{x.data, x.lead, 1, dtype == DType::bf16};
  return x.transposed ? stored.transposed() : stored;
}

Upcoming upcoming(Factor x, Index rows, Index columns) {
  if (x.column_stride != 1) return upcoming(x.transposed(), columns, rows);
  return {{static_cast<const Real*>(x.data), x.row_stride / 2, 1}, rows, ceil_div(columns, 2)};
}

/// b, [k, n], as panels of [k/2, panel] pairs, padded with zeros.
void pack_panels(Real* to, Factor b, Index k, Index n, Real* room) {
  const Index depth = ceil_div(k, 2);
  for (Index j = 0; j < n; j += panel, to += depth * panel) {
    const Index count = lesser(panel, n - j);
    if (b.column_stride == 1) {
      pair_rows({to, panel}, b.from(0, j), k, count);
      continue;
    }
    const Scalars pairs = pair_columns(b.from(0, j).transposed(), count, k, room);
    if (count < panel) std::memset(to, 0, depth * panel * sizeof(Real));
    transpose(to, panel, pairs.data, pairs.row_stride, count, depth);
  }
}

TACET_INLINE void load_sums(N (&sums)[2], Factor from, Index row, __mmask32 wanted) {
  if (from.is_bf16) {
    Bf16 values[panel];
    _mm512_storeu_si512(values, load_panel(from.row<Bf16>(row), wanted));
    sums[0] = load(values);
    sums[1] = load(values + lanes);
  } else {
    sums[0] = Floats(_mm512_maskz_loadu_ps(wanted, from.row<Real>(row)));
    sums[1] = Floats(_mm512_maskz_loadu_ps(wanted >> lanes, from.row<Real>(row) + lanes));
  }
}

TACET_INLINE void store_sums(Factor to, Index row, __mmask32 wanted, const N (&sums)[2]) {
  if (to.is_bf16) return _mm512_mask_storeu_epi16(to.row<Bf16>(row), wanted, rounded(sums[0], sums[1]));
  _mm512_mask_storeu_ps(to.row<Real>(row), wanted, sums[0].lanes);
  _mm512_mask_storeu_ps(to.row<Real>(row) + lanes, wanted >> lanes, sums[1].lanes);
}

/// c = start + a·b for one packed block of b.
struct Block {
  Factor c, start;  // without `start.data`, the sums start at 0
  Real* panels;
  Index n, depth;  // the depth is in pairs
  Upcoming next_a, next_b;

  /// A few rows of c from `row` on, across all the panels. The loop is faster for knowing a's strides.
  template <int rows, bool is_transposed>
  [[gnu::noinline]] void multiply_rows(Index row, Scalars a) {
    a = is_transposed ? Scalars{a.data, 1, panel} : Scalars{a.data, a.row_stride, 1};
    for (Index j = 0; j < n; j += panel) {
      next_a.prefetch(12);
      next_b.prefetch(6);
      const __mmask32 wanted = first_columns(n - j);
      const Factor to = c.from(row, j);
      N sums[rows][2];
#pragma GCC unroll 8
      for (int i = 0; i < rows; ++i) {
        __builtin_prefetch(to.from(i, 0).data, 1);
        sums[i][0] = sums[i][1] = 0;
        if (start.data != nullptr) load_sums(sums[i], start.from(row, j), i, wanted);
      }
      add_in_registers<AddPairs>(sums, a, {panels + j * depth, panel}, depth);
#pragma GCC unroll 8
      for (int i = 0; i < rows; ++i) store_sums(to, i, wanted, sums[i]);
    }
  }

  void multiply(Factor a, Index m, Index k, Real* room) {
    for (Index first = 0; first < m; first += chunk) {
      const Index count = lesser(chunk, m - first);
      next_a = upcoming(a.from(first + count, 0), lesser(chunk, m - first - count), k);
      const Scalars pairs = pair_columns(a.from(first, 0), count, k, room);
      each_row_block(count, [&](Index i, auto rows) {
        const Scalars left{pairs.data + i * pairs.row_stride, pairs.row_stride, pairs.column_stride};
        if (pairs.column_stride == 1) return multiply_rows<rows, false>(first + i, left);
        multiply_rows<rows, true>(first + i, left);
      });
    }
  }
};

}  // namespace

void multiply_bf16(const Matmul& p, void* scratch) {
  Real* panels = static_cast<Real*>(scratch);
  Real* room = panels + block_pairs;
  const Factor a = factor_of(p.a, p.dtype);
  const Factor b = factor_of(p.b, p.dtype);
  const Factor c = factor_of(p.c, p.result);
  const Factor partial = c.is_bf16 ? Factor(panels + multiply_scratch, p.n, 1, false) : c;

  // A deep block spares a bf16 result its partial sums. A shallow one is wider, and so reads a less often.
  const Index deepest = c.is_bf16 && p.k <= deepest_bf16_block ? deepest_bf16_block : 512;
  const Index depth = round_up(ceil_div(p.k, ceil_div(p.k, deepest)), 2);
  const Index widest = 2 * block_pairs / depth / panel * panel;
  const Index width = round_up(ceil_div(p.n, ceil_div(p.n, widest)), panel);
  for (Index column = 0; column < p.n; column += width) {
    const Index n = lesser(width, p.n - column);
    Factor start{nullptr, 0, 1, false};
    if (p.accumulate) start = c.from(0, column);
    if (p.bias != nullptr) start = Factor(p.bias, 0, 1, c.is_bf16).from(0, column);
    for (Index done = 0; done < p.k; done += depth) {
      const Index k = lesser(depth, p.k - done);
      const Index left = p.k - done - k;
      pack_panels(panels, b.from(done, column), k, n, room);
      Block block{.c = (left > 0 ? partial : c).from(0, column),
                  .start = start,
                  .panels = panels,
                  .n = n,
                  .depth = ceil_div(k, 2),
                  .next_b = left > 0
                                ? upcoming(b.from(done + k, column), lesser(depth, left), n)
                                : upcoming(b.from(0, column + n), depth, lesser(width, p.n - column - n))};
      block.multiply(a.from(0, done), p.m, k, room);
      start = block.c;
    }
  }
}

}  // namespace tacet::kernels::TACET_TARGET
