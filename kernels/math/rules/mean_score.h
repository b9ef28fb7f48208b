// The mean of a row's products, weighted by presence: what the part `c` subtracts.
// It runs on the attention skeleton so that it sees the same keys, and the very same rounded products,
// as the pass that follows. A row with one key is then centred to exactly zero.
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

/// The result is state.solution. Backward expects values of 1 in one column, so that a is the mean's
/// gradient.
template <class N>
struct MeanScore : RuleTraits {
  static constexpr bool rescales = false, searches = true, reads_key = true;

  TACET_INLINE explicit MeanScore(const Settings&) {}

  TACET_INLINE N score(N dot, const Pair<N>&) const { return dot; }
  TACET_INLINE SearchSums<N> search_terms(N s, const Pair<N>& pair, const RowState<N>&) const {
    return {seen(s, pair) * s, seen(s, pair)};
  }
  TACET_INLINE N refine(RowState<N>& state, const SearchSums<N>& sums, N) const {
    state.solution = sums.weighted / max(sums.weights, N(1e-12));
    return 0;
  }
  TACET_INLINE Term<N> term(N s, const Pair<N>& pair, const RowState<N>&) const { return {0, seen(s, pair)}; }
  TACET_INLINE N finish(const RowState<N>&) const { return 0; }

  struct BackwardState {
    N mean, normaliser;
  };
  TACET_INLINE BackwardState prepare_backward(const RowState<N>& state, N, RowGradients<N>&) const {
    return {state.solution, 1 / max(state.row_sum, N(1e-12))};
  }
  TACET_INLINE PairGradient<N> backward(N dot, N s, N a, const Pair<N>& pair, const BackwardState& saved,
                                        RowGradients<N>&) const {
    const N push = select(s > N(hidden_score), a * saved.normaliser, N(0));
    return {0, push * pair.key, push * (dot - saved.mean)};
  }

  TACET_INLINE static N seen(N s, const Pair<N>& pair) { return select(s > N(hidden_score), pair.key, N(0)); }
};

}  // namespace tacet::kernels
