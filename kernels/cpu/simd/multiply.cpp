// The products of small layers. BLAS clears c and copies both factors first, which a large product repays;
// at the sizes of a tiny transformer that is about a sixth of its time. Here only b is copied.
#include "kernels/cpu/simd/entries.h"
#include "kernels/cpu/simd/product.h"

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

/// A few rows of c, across all the panels.
template <int rows>
[[gnu::noinline]] void multiply_rows(Vectors c, Vectors start, Scalars a, Real* panels, Index n, Index k) {
  for (Index j = 0; j < n; j += panel) {
    Vectors to{c.data + j, c.row_stride};
    Vectors from{start.data != nullptr ? start.data + j : nullptr, start.row_stride};
    const Index count = lesser(panel, n - j);
    Real edge[rows * panel];  // a last, partial panel goes through here
    if (count < panel) {
      for (Index e = 0; e < rows * panel; ++e)
        edge[e] = from.data != nullptr && e % panel < count ? from.row(e / panel)[e % panel] : 0;
      to = from = {edge, panel};
    }
    multiply_in_registers<rows, 2>(to, from, a, {panels + j * k, panel}, k);
    for (Index e = 0; count < panel && e < rows * count; ++e)
      c.row(e / count)[j + e % count] = to.row(e / count)[e % count];
  }
}

/// c = start + a·b for one packed block of b. A transposed a is first turned, a band at a time: its columns
/// often lie a power of two apart, and would all fall into the same few sets of the cache.
void multiply_block(Vectors c, Vectors start, Scalars a, Real* panels, Index m, Index n, Index k) {
  constexpr Index band = 48, turned_stride = most_depth + 16;
  static_assert(block_elements + band * turned_stride <= multiply_scratch);
  Real* turned = panels + block_elements;
  for (Index first = 0; first < m; first += band) {
    const Index count = lesser(band, m - first);
    Scalars left{a.data + first * a.row_stride, a.row_stride, 1};
    if (a.column_stride != 1) {
      transpose(turned, turned_stride, left.data, a.column_stride, k, count);
      left = {turned, turned_stride, 1};
    }
    each_row_block(count, [&](Index i, auto rows) {
      multiply_rows<rows>({c.row(first + i), c.row_stride},
                          {start.data != nullptr ? start.row(first + i) : nullptr, start.row_stride},
                          {left.data + i * left.row_stride, left.row_stride, 1}, panels, n, k);
    });
  }
}

/// One row times a transposed b, as in decoding: the columns first, first + apart, … of c. All the time goes
/// to streaming b from memory, so it is read in several places at once, and asked for a kilobyte ahead.
template <int streams>
TACET_INLINE void multiply_one_row(const Matmul& p, Index first, Index apart) {
  const auto* a = static_cast<const Real*>(p.a.data);
  const auto* b = static_cast<const Real*>(p.b.data) + first * p.b.lead;
  const auto* start = static_cast<const Real*>(p.accumulate ? p.c.data : p.bias);
  const Index whole = p.k / panel * panel;
  N sums[streams] = {};
  for (Index i = 0; i < whole; i += panel) {
#pragma GCC unroll 4
    for (int s = 0; s < streams; ++s) {
      const Real* from = b + s * apart * p.b.lead + i;
      __builtin_prefetch(from + 256);
      sums[s] += multiply_add(load(a + i), load(from), load(a + i + lanes) * load(from + lanes));
    }
  }
#pragma GCC unroll 4
  for (int s = 0; s < streams; ++s) {
    Real total = lane_sum(sums[s]) + (p.accumulate || p.bias != nullptr ? start[first + s * apart] : 0);
    for (Index i = whole; i < p.k; ++i) total += a[i] * b[s * apart * p.b.lead + i];
    static_cast<Real*>(p.c.data)[first + s * apart] = total;
  }
}

}  // namespace

void multiply(const Matmul& p, void* scratch) {
  if (p.m == 1 && !p.a.transposed && p.b.transposed) {
    const Index quarter = p.n / 4;
    for (Index j = 0; j < quarter; ++j) multiply_one_row<4>(p, j, quarter);
    for (Index j = 4 * quarter; j < p.n; ++j) multiply_one_row<1>(p, j, 0);
    return;
  }
  Real* panels = static_cast<Real*>(scratch);
  const Index depth = ceil_div(p.k, ceil_div(p.k, most_depth));
  const Index widest = block_elements / depth / panel * panel;
  const Index width = round_up(ceil_div(p.n, ceil_div(p.n, widest)), panel);
  for (Index column = 0; column < p.n; column += width) {
    const Index n = lesser(width, p.n - column);
    const Vectors c{static_cast<Real*>(p.c.data) + column, p.c.lead};
    Vectors start = p.accumulate ? c : Vectors{};
    if (p.bias != nullptr) start = {static_cast<Real*>(const_cast<void*>(p.bias)) + column, 0};
    for (Index done = 0; done < p.k; done += depth, start = c) {
      const Index k = lesser(depth, p.k - done);
      pack_panels(panels, scalars_at(p.b, done, column), k, n);
      multiply_block(c, start, scalars_at(p.a, 0, done), panels, p.m, n, k);
    }
  }
}

}  // namespace tacet::kernels::TACET_TARGET
