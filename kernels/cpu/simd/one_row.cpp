// One row times a transposed b, as in decoding. All the time goes to streaming b from memory.
#include "kernels/cpu/simd/entries.h"
#include "kernels/cpu/simd/lanes.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

constexpr Index pair = 2 * lanes;  // of vectors

template <class Weight>
TACET_INLINE N pair_product(const Real* a, const Weight* b) {
  return multiply_add(load(a), load(b), load(a + lanes) * load(b + lanes));
}

/// Padded with zeros. A scalar loop would be rounded as the compiler pleases, and not alike for each Weight.
template <class Weight>
[[gnu::noinline]] N partial_pair_product(const Real* a, const Weight* b, Index count) {
  Real left[pair] = {};
  Real right[pair] = {};
  for (Index i = 0; i < count; ++i) {
    left[i] = a[i];
    right[i] = b[i];
  }
  return pair_product(left, right);
}

/// The columns first, first + apart, … of c. So b is read in several places at once, and a kilobyte ahead.
template <int streams, class Weight>
TACET_INLINE void some_columns(const Matmul& p, Index first, Index apart) {
  const auto* a = static_cast<const Real*>(p.a.data);
  const auto* b = static_cast<const Weight*>(p.b.data) + first * p.b.lead;
  const auto* start = static_cast<const Real*>(p.accumulate ? p.c.data : p.bias);
  const Index whole = p.k / pair * pair;
  N sums[streams] = {};
  for (Index i = 0; i < whole; i += pair) {
#pragma GCC unroll 4
    for (int s = 0; s < streams; ++s) {
      const Weight* from = b + s * apart * p.b.lead + i;
      __builtin_prefetch(from + 1024 / sizeof(Weight));
      sums[s] += pair_product(a + i, from);
    }
  }
#pragma GCC unroll 4
  for (int s = 0; s < streams; ++s) {
    if (whole < p.k)
      sums[s] += partial_pair_product(a + whole, b + s * apart * p.b.lead + whole, p.k - whole);
    const Real before = p.accumulate || p.bias != nullptr ? start[first + s * apart] : 0;
    static_cast<Real*>(p.c.data)[first + s * apart] = before + lane_sum(sums[s]);
  }
}

template <class Weight>
void all_columns(const Matmul& p) {
  const Index quarter = p.n / 4;
  for (Index j = 0; j < quarter; ++j) some_columns<4, Weight>(p, j, quarter);
  for (Index j = 4 * quarter; j < p.n; ++j) some_columns<1, Weight>(p, j, 0);
}

}  // namespace

void multiply_one_row(const Matmul& p) {
  if (p.widens_b) return all_columns<Bf16>(p);
  all_columns<Real>(p);
}

}  // namespace tacet::kernels::TACET_TARGET
