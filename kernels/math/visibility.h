// Who sees whom, apart from a mask. Causality and windows both keep a range of diagonals of the matrix of
// scores, and packed documents cut that into blocks. Every kernel goes by this one description.
#pragma once

#include "kernels/math/rows.h"

namespace tacet::kernels {

/// Places `begin` up to, but not including, `end`.
template <class Int>
struct Span {
  Int begin, end;
};

template <class Int>
TACET_INLINE constexpr Int clamp(Int x, Same<Int> low, Same<Int> high) {
  if (x < low) return low;
  return x > high ? high : x;
}

/// The places of a token's own document.
using Document = Span<std::int32_t>;

/// One for each token of sequence b, from [B, 1, T, 2]. Null if there are no such rows: all is one document.
TACET_INLINE Document* documents_of(const IntRows& rows, Index b) {
  return rows ? reinterpret_cast<Document*>(RowAccess<float>::row(rows, {b})) : nullptr;
}

/// Row r meets the columns from r + low up to, but not including, r + high.
template <class Int>
struct Visibility {
  Int rows, columns, low, high;

  /// The columns that any of `count` rows meets. Rows past the end meet none.
  TACET_INLINE Span<Int> reach(Int first, Int count = 1) const {
    if (first >= rows) return {0, 0};
    const Int last = clamp(first + count, 0, rows) - 1;
    return {clamp(first + low, 0, columns), clamp(last + high, 0, columns)};
  }

  /// The same, within those rows' documents. The longer side is the keys, and the queries are the last of
  /// them.
  TACET_INLINE Span<Int> reach(Int first, Int count, const Document* documents) const {
    const Span<Int> all = reach(first, count);
    if (documents == nullptr || first >= rows) return all;
    const Int tokens = rows > columns ? rows : columns;
    const Int last = clamp(first + count, 0, rows) - 1;
    const Document* of_row = documents + (tokens - rows);
    const Int begin = clamp<Int>(of_row[first].begin - (tokens - columns), all.begin, all.end);
    return {begin, clamp<Int>(of_row[last].end - (tokens - columns), begin, all.end)};
  }

  /// The same pairs from the other side: which queries see a key.
  TACET_INLINE Visibility transposed() const { return {columns, rows, 1 - high, 1 - low}; }
};

/// Rows are queries and columns keys, and the last query lines up with the last key. A window of 0 is none.
TACET_INLINE Visibility<Index> visibility_of(Index queries, Index keys, bool causal, Index window) {
  const Index everything = queries + keys;
  const Index reach = window > 0 ? lesser(window, everything) : everything;
  const Index own_key = keys - queries;  // of the first query
  return {
      .rows = queries, .columns = keys, .low = own_key - reach + 1, .high = own_key + (causal ? 1 : reach)};
}

}  // namespace tacet::kernels
