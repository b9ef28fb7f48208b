// Power norm with the peak-silence gate.
//   u = max(s, 0),   m = max u,   g = m / (m + γ),   w_j = g·u_j^p / (Σ u^p + 1e-12)
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

enum PowerNormOption { pn_power, pn_gamma };

/// Works on r = u/m, which is at most 1, so that no power overflows. The scale 1/√D cancels in r, so here s,
/// u and m are all in the units of q·k, and γ is divided by the scale instead. p is its option plus the
/// head's value; while p warms up, all of it comes as the latter, so that one captured step serves for all.
/// `usual` is the paper's case, a fixed p = 10 with no presence, where a power is four multiplications.
template <class N, bool usual>
struct PowerNorm : RuleTraits {
  static constexpr double lowest_max = 1e-30;  // a dead row's m: safe to divide by
  static constexpr bool tracks_argmax = true, has_silence = true, reads_key = !usual;
  static constexpr int head_values = usual ? 0 : 1;

  N scale, p, gamma;
  TACET_INLINE explicit PowerNorm(const Settings& settings)
      : scale(settings.scale),
        p(settings.option[pn_power]),
        gamma(settings.option[pn_gamma] / settings.scale) {}
  TACET_INLINE void read_head(const N* head) { p = p + head[0]; }

  TACET_INLINE N score(N dot, const Pair<N>& pair) const { return usual ? dot : dot * pair.key; }
  TACET_INLINE N quiet_level(const RowState<N>&) const { return 0; }
  TACET_INLINE N rescale(N old_max, N new_max) const { return power(old_max / new_max); }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const RowState<N>& state) const {
    const N summand = power(saturate(s * reciprocal(state.row_max)));
    return {summand, summand};
  }
  TACET_INLINE N finish(const RowState<N>& state) const {
    return state.row_max / (state.row_max + gamma) / denominator(state);
  }

  /// du_j = r_j^(p−1)·(a_slope·a_j − pull)  +  [j = j*]·gate_slope,   which is
  /// du_j = p·u_j^(p−1)·(g·a_j − Δ)/Z  +  [j = j*]·Δ·γ / (m·(m + γ))
  struct BackwardState {
    N over_max, normaliser, a_slope, pull, gate_slope, argmax;
  };
  TACET_INLINE BackwardState prepare_backward(const RowState<N>& state, N delta, RowGradients<N>&) const {
    const N over_max = reciprocal(state.row_max);
    return {.over_max = over_max,
            .normaliser = finish(state),
            .a_slope = finish(state) * (p * over_max),
            .pull = delta / denominator(state) * (p * over_max),
            .gate_slope = delta * (gamma / (state.row_max + gamma)) * over_max,
            .argmax = state.argmax};
  }
  TACET_INLINE PairGradient<N> backward(N dot, N s, N a, const Pair<N>& pair, const BackwardState& saved,
                                        RowGradients<N>&) const {
    const N r = saturate(s * saved.over_max);
    const N below = power_below(r);
    const N through_gate = select(pair.index == saved.argmax, saved.gate_slope, N(0));
    const N du = below * (saved.a_slope * a - saved.pull) + through_gate;
    return {below * r * saved.normaliser, usual ? du : du * pair.key, du * dot};
  }

  /// r^(p−1), and 0 at r = 0.
  TACET_INLINE N power_below(N r) const {
    return usual ? square(square(square(r))) * r : select(r > 0, exp2((p - 1) * log2(r)), N(0));
  }
  TACET_INLINE N power(N r) const { return usual ? square(square(square(r)) * r) : power_below(r) * r; }
  /// Z / m^p. It is infinite for a dead row, whose weights and gradients are then exactly zero.
  TACET_INLINE N denominator(const RowState<N>& state) const {
    return select(state.row_sum > 0, state.row_sum + N(1e-12) / power(state.row_max * scale), N(HUGE_VAL));
  }
};

}  // namespace tacet::kernels
