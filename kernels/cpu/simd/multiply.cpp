// Our own dense product. BLAS clears c and copies both factors first, which a large product repays;
// at the sizes of a tiny transformer that is about a sixth of its time. Here a is copied only if transposed.
#include "kernels/cpu/simd/bf16/pairs.h"
#include "kernels/cpu/simd/entries.h"
#include "kernels/cpu/simd/product.h"
#include "kernels/cpu/simd/upcoming.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

/// A block of b, `block_elements` at most, waits in the second-level cache, cut into panels two vectors wide.
constexpr Index panel = 2 * lanes, most_depth = 256, block_elements = 64 * 1024;

Scalars scalars_at(const Matrices& of, Index row, Index column) {
  const Scalars stored{static_cast<const Real*>(of.data), of.lead, 1};
  const Scalars seen = of.transposed ? stored.transposed() : stored;
  return {seen.data + row * seen.row_stride + column * seen.column_stride, seen.row_stride,
          seen.column_stride};
}

/// b, [k, n], as panels of [k, panel], padded with zeros.
void pack_panels(Real* to, Scalars b, Index k, Index n) {
  const Index whole = n / panel * panel;
  if (b.column_stride == 1) {
    for (Index i = 0; i < k; ++i) {
      for (Index j = 0; j < whole; j += panel) {
        store(to + j * k + i * panel, load(b.data + i * b.row_stride + j));
        store(to + j * k + i * panel + lanes, load(b.data + i * b.row_stride + j + lanes));
      }
    }
  } else {
    for (Index j = 0; j < whole; j += panel)
      transpose(to + j * k, panel, b.data + j * b.column_stride, b.column_stride, panel, k);
  }
  for (Index i = 0; whole < n && i < k; ++i) {
    for (Index j = whole; j < whole + panel; ++j) {
      to[whole * k + i * panel + j - whole] = j < n ? b.data[i * b.row_stride + j * b.column_stride] : 0;
    }
  }
}

/// A few rows of c, across all the panels. a's rows must be contiguous: the loop is faster for knowing it.
template <int rows>
[[gnu::noinline]] void multiply_rows(Vectors c, Vectors start, Scalars a, Real* panels, Index n, Index k,
                                     Upcoming& next_a, Upcoming& next_b) {
  for (Index j = 0; j < n; j += panel) {
    next_a.prefetch(12);
    next_b.prefetch(6);
    Vectors to{c.data + j, c.row_stride};
    Vectors from{start.data != nullptr ? start.data + j : nullptr, start.row_stride};
    for (int i = 0; i < rows; ++i) __builtin_prefetch(to.row(i), 1);  // they arrive while the sums are made
    const Index count = lesser(panel, n - j);
    Real edge[rows * panel];  // a last, partial panel goes through here
    if (count < panel) {
      for (Index e = 0; e < rows * panel; ++e)
        edge[e] = from.data != nullptr && e % panel < count ? from.row(e / panel)[e % panel] : 0;
      to = from = {edge, panel};
    }
    multiply_in_registers<rows, 2>(to, from, {a.data, a.row_stride, 1}, {panels + j * k, panel}, k);
    for (Index e = 0; count < panel && e < rows * count; ++e)
      c.row(e / count)[j + e % count] = to.row(e / count)[e % count];
  }
}

/// c = start + a·b for one packed block of b. Row i needs only its first `wanted + i` columns, if any.
/// A transposed a is first turned, a chunk at a time: its columns often lie a power of two apart, and would
/// all fall into the same few sets of the cache.
void multiply_block(Vectors c, Vectors start, Scalars a, Real* panels, Index m, Index n, Index k,
                    Index wanted, Upcoming next_b) {
  constexpr Index chunk = 48;
  constexpr Index turned_stride = most_depth + 16;
  static_assert(block_elements + chunk * turned_stride <= multiply_scratch);
  Real* turned = panels + block_elements;
  for (Index first = 0; first < m; first += chunk) {
    const Index count = lesser(chunk, m - first);
    Upcoming next_a({a.data + (first + count) * a.row_stride, a.row_stride, a.column_stride},
                    lesser(chunk, m - first - count), k);
    Scalars from{a.data + first * a.row_stride, a.row_stride, 1};
    if (a.column_stride != 1) {
      transpose(turned, turned_stride, from.data, a.column_stride, k, count);
      from = {turned, turned_stride, 1};
    }
    each_row_block(count, [&](Index i, auto rows) {
      const Index row = first + i;
      const Scalars left{from.data + i * from.row_stride, from.row_stride, 1};
      multiply_rows<rows>({c.row(row), c.row_stride},
                          {start.data != nullptr ? start.row(row) : nullptr, start.row_stride}, left, panels,
                          lesser(n, round_up(wanted + row + rows - 1, panel)), k, next_a, next_b);
    });
  }
}

/// c holds rows n − m … n − 1 of a symmetric matrix, up to their diagonal. Writes them as its columns too.
void mirror(Vectors c, Index m, Index n) {
  constexpr Index chunk = 8;
  const Vectors whole{c.row(m - n), c.row_stride};  // back to row 0; these columns are this piece's alone
  for (Index first = n - m; first < n; first += chunk) {
    const Index end = lesser(first + chunk, n);
    transpose(whole.data + first, c.row_stride, whole.row(first), c.row_stride, end - first, first);
    for (Index i = first; i < end; ++i) {
      for (Index j = first; j < i; ++j) whole.row(j)[i] = whole.row(i)[j];
    }
  }
}

}  // namespace

void multiply(const Matmul& p, void* scratch) {
  if constexpr (has_bf16_folder) {
    if (p.dtype == DType::bf16) return multiply_bf16(p, scratch);
  }
  if (p.m == 1 && !p.a.transposed && p.b.transposed && !p.is_symmetric) return multiply_one_row(p);
  Real* panels = static_cast<Real*>(scratch);
  const Index depth = ceil_div(p.k, ceil_div(p.k, most_depth));
  const Index widest = block_elements / depth / panel * panel;
  const Index width = round_up(ceil_div(p.n, ceil_div(p.n, widest)), panel);
  for (Index column = 0; column < p.n; column += width) {
    const Index n = lesser(width, p.n - column);
    const Vectors c{static_cast<Real*>(p.c.data) + column, p.c.lead};
    const Index wanted = p.is_symmetric ? p.n - p.m + 1 - column : n;
    Vectors start = p.accumulate ? c : Vectors{};
    if (p.bias != nullptr) start = {static_cast<Real*>(const_cast<void*>(p.bias)) + column, 0};
    for (Index done = 0; done < p.k; done += depth, start = c) {
      const Index k = lesser(depth, p.k - done);
      pack_panels(panels, scalars_at(p.b, done, column), k, n);
      const Upcoming next_b(scalars_at(p.b, done + k, column), lesser(depth, p.k - done - k), n);
      multiply_block(c, start, scalars_at(p.a, 0, done), panels, p.m, n, k, wanted, next_b);
    }
  }
  if (p.is_symmetric) mirror({static_cast<Real*>(p.c.data), p.c.lead}, p.m, p.n);
}

}  // namespace tacet::kernels::TACET_TARGET
