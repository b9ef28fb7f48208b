// Who sees whom, apart from a mask. Causality and windows both leave a band of the matrix of scores, and
// every kernel and the reference go by this one description of it.
#pragma once

#include "kernels/math/number.h"

namespace tacet::kernels {

/// Places `begin` up to, but not including, `end`.
template <class Int>
struct Span {
  Int begin, end;
};

template <class Int>
TACET_INLINE Int clamp(Int x, Same<Int> low, Same<Int> high) {
  if (x < low) return low;
  return x > high ? high : x;
}

/// Row r meets the columns from r + low up to, but not including, r + high.
template <class Int>
struct Band {
  Int rows, columns, low, high;

  /// The columns that any of `count` rows meets. Rows past the end meet none.
  TACET_INLINE Span<Int> reach(Int first, Int count = 1) const {
    if (first >= rows) return {0, 0};
    const Int last = clamp(first + count, 0, rows) - 1;
    return {clamp(first + low, 0, columns), clamp(last + high, 0, columns)};
  }

  /// The same pairs from the other side: which queries see a key.
  TACET_INLINE Band transposed() const { return {columns, rows, 1 - high, 1 - low}; }
};

/// Rows are queries and columns keys, and the last query lines up with the last key. A window of 0 is none.
TACET_INLINE Band<Index> band_of(Index queries, Index keys, bool causal, Index window) {
  const Index everything = queries + keys;
  const Index reach = window > 0 ? lesser(window, everything) : everything;
  const Index own_key = keys - queries;  // of the first query
  return {
      .rows = queries, .columns = keys, .low = own_key - reach + 1, .high = own_key + (causal ? 1 : reach)};
}

}  // namespace tacet::kernels
