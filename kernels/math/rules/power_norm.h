// Power norm with the peak-silence gate.
//   u = max(s, 0),   m = max u,   g = m / (m + γ),   w_j = g·u_j^p / (Σ u^p + 1e-12)
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

/// Works on r = u/m, which is at most 1, so that no power overflows. The scale of the scores cancels in r, so
/// they stay unscaled, and γ is divided by it instead. The head's value is added to p, which lets a captured
/// step follow `warm`. `usual` is the paper's case, p = 10 with no presence, where a power is four
/// multiplications.
template <class N, bool usual>
struct PowerNorm : RuleTraits {
  static constexpr double lowest_peak = 1e-30;  // a dead row's m: safe to divide by
  static constexpr bool marks_peak = true, has_silence = true, reads_key = !usual;
  static constexpr int head_values = usual ? 0 : 1;
  static bool fits(const Settings& settings) {
    return !usual || (settings.option[0] == 10 && !settings.presence);
  }

  N scale, p, gamma;
  TACET_INLINE explicit PowerNorm(const Settings& settings)
      : scale(settings.scale), p(settings.option[0]), gamma(settings.option[1] / settings.scale) {}
  TACET_INLINE void read_head(const N* head) { p = p + head[0]; }

  TACET_INLINE N score(N dot, const Pair<N>& pair) const { return usual ? dot : dot * pair.key; }
  TACET_INLINE N quiet_level(const Row<N>&) const { return 0; }
  TACET_INLINE N rescale(N old_peak, N peak) const { return power(old_peak / peak); }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const Row<N>& row) const {
    const N mass = power(saturate(s * reciprocal(row.peak)));
    return {mass, mass};
  }
  TACET_INLINE N finish(const Row<N>& row) const { return row.peak / (row.peak + gamma) / norm(row); }

  /// du_j = r_j^(p−1)·(a_slope·a_j − pull)  +  [j = j*]·gate_slope,   which is
  /// du_j = p·u_j^(p−1)·(g·a_j − Δ)/Z  +  [j = j*]·Δ·γ / (m·(m + γ))
  struct Memo {
    N over_peak, share, a_slope, pull, gate_slope, peak_index;
  };
  TACET_INLINE Memo recall(const Row<N>& row, N delta, RowGradients<N>&) const {
    const N over_peak = reciprocal(row.peak);
    return {.over_peak = over_peak,
            .share = finish(row),
            .a_slope = finish(row) * (p * over_peak),
            .pull = delta / norm(row) * (p * over_peak),
            .gate_slope = delta * (gamma / (row.peak + gamma)) * over_peak,
            .peak_index = row.mark};
  }
  TACET_INLINE Flow<N> backward(N dot, N s, N a, const Pair<N>& pair, const Memo& memo,
                                RowGradients<N>&) const {
    const N r = saturate(s * memo.over_peak);
    const N below = power_below(r);
    const N through_gate = select(pair.index == memo.peak_index, memo.gate_slope, N(0));
    const N du = below * (memo.a_slope * a - memo.pull) + through_gate;
    return {below * r * memo.share, usual ? du : du * pair.key, du * dot};
  }

  /// r^(p−1), and 0 at r = 0.
  TACET_INLINE N power_below(N r) const {
    return usual ? square(square(square(r))) * r : select(r > 0, exp2((p - 1) * log2(r)), N(0));
  }
  TACET_INLINE N power(N r) const { return usual ? square(square(square(r)) * r) : power_below(r) * r; }
  /// Z / m^p. It is infinite for a dead row, whose weights and gradients are then exactly zero.
  TACET_INLINE N norm(const Row<N>& row) const {
    return select(row.total > 0, row.total + N(1e-12) / power(row.peak * scale), N(HUGE_VAL));
  }
};

struct Pn : BaseTraits {
  static constexpr std::string_view name = "pn", summary = "power norm with the peak-silence gate";
  static constexpr BaseOption options[] = {
      {"p", 10, 1, 1000, "the power"},
      {"gamma", 0.5, 0, 1e6, "the peak that half opens the gate; 0: no gate"}};
  static constexpr bool takes_presence = true;
  template <class N>
  using Rules = List<PowerNorm<N, true>, PowerNorm<N, false>>;

  template <class M>
  static M plain(const Scores<M>& in) {
    const double p = in.settings.option[0], gamma = in.settings.option[1];
    const M u = in.seen * relu(in.s), peak = amax(u, -1);
    const M unit = detach(maximum(peak, 1));  // cancels above and below the line; keeps the powers finite
    const M raised = pow(u / unit, p);
    const M weights = raised / (sum(raised, -1) + 1e-12 * pow(unit, -p));
    return gamma > 0 ? weights * (peak / (peak + gamma)) : weights;
  }
};

}  // namespace tacet::kernels
