// The mean of a row's products, weighted by presence: what the part `c` subtracts.
// It runs on the attention skeleton so that it sees the same keys, and the very same rounded products,
// as the pass that follows. A row with one key is then centred to exactly zero.
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

/// The result is row.mark. Backward expects values of 1 in one column, so that a is the mean's gradient.
template <class N>
struct MeanScore : RuleTraits {
  static constexpr bool rescales = false, searches = true, reads_key = true;

  TACET_INLINE explicit MeanScore(const Settings&) {}

  TACET_INLINE N score(N dot, const Pair<N>&) const { return dot; }
  TACET_INLINE Probe<N> probe(N s, const Pair<N>& pair, const Row<N>&) const {
    return {seen(s, pair) * s, seen(s, pair)};
  }
  TACET_INLINE N refine(Row<N>& row, const Probe<N>& sums, N) const {
    row.mark = sums.first / max(sums.second, N(1e-12));
    return 0;
  }
  TACET_INLINE Term<N> term(N s, const Pair<N>& pair, const Row<N>&) const { return {0, seen(s, pair)}; }
  TACET_INLINE N finish(const Row<N>&) const { return 0; }

  struct Memo {
    N mean, share;
  };
  TACET_INLINE Memo recall(const Row<N>& row, N, RowGradients<N>&) const {
    return {row.mark, 1 / max(row.total, N(1e-12))};
  }
  TACET_INLINE Flow<N> backward(N dot, N s, N a, const Pair<N>& pair, const Memo& memo,
                                RowGradients<N>&) const {
    const N push = select(s > N(hidden_score), a * memo.share, N(0));
    return {0, push * pair.key, push * (dot - memo.mean)};
  }

  TACET_INLINE static N seen(N s, const Pair<N>& pair) { return select(s > N(hidden_score), pair.key, N(0)); }
};

}  // namespace tacet::kernels
