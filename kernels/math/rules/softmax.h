// Softmax, with room for a sink: a key that has a score b and no value.
//   w_j = p_j·e^(s_j) / (e^b + Σ p·e^s),   p being presence or 1
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

enum SoftmaxOption { has_sink, sink_score };  // the head's value is added to the sink's score

/// The online softmax of FlashAttention. Scores are kept in bits (times log₂e), because hardware computes
/// powers of two.
template <class N, bool with_presence>
struct Softmax : RuleTraits {
  static constexpr bool reads_key = with_presence;
  static constexpr int head_values = 1;

  N scale, scale_bits, sink;
  TACET_INLINE explicit Softmax(const Settings& settings)
      : scale(settings.scale),
        scale_bits(settings.scale * log2_e),
        sink(settings.option[has_sink] != 0 ? settings.option[sink_score] : hidden_score) {}
  TACET_INLINE void read_head(const N* head) { sink = (head[0] + sink) * N(log2_e); }

  TACET_INLINE N score(N dot, const Pair<N>& pair) const {
    return with_presence ? select(pair.key > 0, dot * scale_bits, N(hidden_score)) : dot * scale_bits;
  }
  TACET_INLINE N rescale(N old_max, N new_max) const { return exp2(old_max - new_max); }
  TACET_INLINE Term<N> term(N s, const Pair<N>& pair, const RowState<N>& state) const {
    const N summand = with_presence ? pair.key * exp2(s - state.row_max) : exp2(s - state.row_max);
    return {summand, summand};
  }
  TACET_INLINE N finish(const RowState<N>& state) const { return weight_of(state.row_max, state); }

  struct BackwardState {
    N row_max, normaliser, delta;
  };
  TACET_INLINE BackwardState prepare_backward(const RowState<N>& state, N delta,
                                              RowGradients<N>& gradients) const {
    gradients.head[0] = -delta * weight_of(sink, state);
    return {state.row_max, weight_of(state.row_max, state), delta};
  }
  /// ds_j = w_j·(a_j − Δ)
  TACET_INLINE PairGradient<N> backward(N, N s, N a, const Pair<N>& pair, const BackwardState& saved,
                                        RowGradients<N>&) const {
    const N bare = exp2(s - saved.row_max) * saved.normaliser;
    const N weight = with_presence ? pair.key * bare : bare;
    return {weight, weight * (a - saved.delta) * scale, bare * (a - saved.delta)};
  }

  /// The weight that a score s, no higher than the row's maximum or the sink, gets in a finished row.
  TACET_INLINE N weight_of(N s, const RowState<N>& state) const {
    const N top = max(state.row_max, sink);
    const N denominator = state.row_sum * exp2(state.row_max - top) + exp2(sink - top);
    return select(denominator > 0, exp2(s - top) / denominator, N(0));
  }
};

}  // namespace tacet::kernels
