// Softpick: w_j = max(e^(s_j) − 1, 0) / (Σ |e^s − 1| + 1e-6)
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

/// Everything is divided by e^row_max, which is at least 1. Scores are kept in bits, as in Softmax.
template <class N>
struct RectifiedSoftmax : RuleTraits {
  static constexpr double lowest_max = 0;

  N scale, scale_bits;
  TACET_INLINE explicit RectifiedSoftmax(const Settings& settings)
      : scale(settings.scale), scale_bits(settings.scale * log2_e) {}

  TACET_INLINE N score(N dot, const Pair<N>&) const { return dot * scale_bits; }
  TACET_INLINE N rescale(N old_max, N new_max) const { return exp2(old_max - new_max); }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const RowState<N>& state) const {
    const N excess = select(s > N(hidden_score), exp2(s - state.row_max) - exp2(-state.row_max), N(0));
    return {max(excess, 0), abs(excess)};
  }
  TACET_INLINE N finish(const RowState<N>& state) const {
    return 1 / (state.row_sum + N(1e-6) * exp2(-state.row_max));
  }

  struct BackwardState {
    N row_max, one, normaliser, delta;
  };
  TACET_INLINE BackwardState prepare_backward(const RowState<N>& state, N delta, RowGradients<N>&) const {
    return {state.row_max, exp2(-state.row_max), finish(state), delta};
  }
  /// ds_j = e^(s_j)·([s_j > 0]·a_j − sign(s_j)·Δ) / Z
  TACET_INLINE PairGradient<N> backward(N, N s, N a, const Pair<N>&, const BackwardState& saved,
                                        RowGradients<N>&) const {
    const N raised = exp2(s - saved.row_max);
    const N push = select(s > 0, a - saved.delta, select(s < 0, saved.delta, N(0)));
    return {max(raised - saved.one, 0) * saved.normaliser, raised * push * (saved.normaliser * scale)};
  }
};

}  // namespace tacet::kernels
