// α-entmax, and sparsemax, its case α = 2.
//   w_j = max((α − 1)·s_j − θ, 0)^n,   n = 1/(α − 1),   θ such that the row sums to 1
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

enum EntmaxOption { entmax_alpha };  // above 1

/// Writes the weight as r^n with r = 1 + (s − row_max − t)/n, and searches for t ≥ 0, kept in state.solution.
/// `usual` is α = 1.5 or 2, where no logarithm is needed.
template <class N, bool usual>
struct Entmax : RuleTraits {
  static constexpr bool rescales = false, searches = true, balances = true, has_silence = true;

  N scale, over_n, n;
  TACET_INLINE explicit Entmax(const Settings& settings)
      : scale(settings.scale), over_n(settings.option[entmax_alpha] - 1), n(1 / over_n) {}

  TACET_INLINE N score(N dot, const Pair<N>&) const { return dot * scale; }
  TACET_INLINE SearchSums<N> search_terms(N s, const Pair<N>&, const RowState<N>& state) const {
    return {slope(s, state) * (1 + rise(s, state)), slope(s, state)};
  }
  /// Newton's method on the n-norm of r. That norm is convex and nearly straight in t, so from t = 0 the
  /// steps never overshoot and need no bracket. A row that has settled stays put, whatever its neighbours do.
  TACET_INLINE N refine(RowState<N>& state, const SearchSums<N>& sums, N pending) const {
    const N step = -n * sums.weighted * expm1(-over_n * log(sums.weighted)) / sums.weights;
    const N taken = select(pending > 0 && sums.weights > 0, step, N(0));
    state.solution = state.solution + taken;
    return taken - by_precision<N>(2e-4, 1e-11);
  }
  TACET_INLINE N quiet_level(const RowState<N>& state) const {
    return state.row_max + (state.solution - n) -
           abs(state.row_max) * by_precision<N>(1e-6, 1e-14);  // less its own rounding
  }
  TACET_INLINE Term<N> term(N s, const Pair<N>& pair, const RowState<N>& state) const {
    const N summand = search_terms(s, pair, state).weighted;
    return {summand, summand};
  }
  TACET_INLINE N finish(const RowState<N>& state) const {
    return select(state.row_sum > 0, 1 / state.row_sum, N(0));
  }

  struct BackwardState {
    RowState<N> state;
    N normaliser, delta;
  };
  TACET_INLINE BackwardState prepare_backward(const RowState<N>& state, N delta, RowGradients<N>&) const {
    return {state, finish(state), delta};
  }
  /// ds_j = r_j^(n−1)·(a_j − Δ), where Δ is the mean of a under those same slopes.
  TACET_INLINE PairGradient<N> backward(N, N s, N a, const Pair<N>& pair, const BackwardState& saved,
                                        RowGradients<N>&) const {
    return {search_terms(s, pair, saved.state).weighted * saved.normaliser,
            slope(s, saved.state) * (a - saved.delta) * scale};
  }

  /// r − 1
  TACET_INLINE N rise(N s, const RowState<N>& state) const {
    return (s - state.row_max - state.solution) * over_n;
  }
  /// r^(n−1), and 0 outside the support.
  TACET_INLINE N slope(N s, const RowState<N>& state) const {
    const N x = rise(s, state);
    return select(x > -1, usual ? 1 + (n - 1) * x : exp((n - 1) * log1p(x)), N(0));
  }
};

}  // namespace tacet::kernels
