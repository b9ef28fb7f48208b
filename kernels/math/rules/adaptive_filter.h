// Adaptive Filter Attention, isotropic form, on queries, keys and values in the rotating frame.
//   E = e^(−μℓ),   Σ = process·(1 − E²)/(2μ) + key_noise·E² + query_noise        at lag ℓ
//   x = |q − E·k|² / (Σ·ν),   A = softmax of β·(ρ − ln Σ),   y = Σ A·E·v
//   ρ = −κ·ln(1 + x) − λ·x,   κ = κ₀ + κ₁·ν          (student: λ = 0;  gauss: κ = 0, λ = 1;  none: neither)
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

/// How a measurement fades over a lag: E, the spread (1 − E²)/(2μ), and the spread's derivative by μ.
template <class N>
struct Fading {
  N decay, spread, d_spread;

  /// 1 − E² cancels for small z = 2μℓ, where the series of (1 − e^−z)/z takes over; it also covers μ = 0.
  TACET_INLINE Fading(N mu, N lag) : decay(exp(-mu * lag)), spread(0), d_spread(0) {
    const N z = 2 * mu * lag;
    const N series =
        1 + z * (N(-1. / 2) + z * (N(1. / 6) + z * (N(-1. / 24) + z * (N(1. / 120) + z * N(-1. / 720)))));
    const N d_series = N(-1. / 2) + z * (N(1. / 3) + z * (N(-1. / 8) + z * (N(1. / 30) + z * N(-1. / 144))));
    const auto small = abs(z) < by_precision<N>(0.2, 0.01);
    const N over_mu = reciprocal(mu);
    spread = select(small, lag * series, (1 - square(decay)) * N(0.5) * over_mu);
    d_spread = select(small, 2 * square(lag) * d_series, (lag * square(decay) - spread) * over_mu);
  }
};

enum AdaptiveFilterOption { afa_kappa_0, afa_kappa_1, afa_lambda, afa_across };

/// A function of query = |q|², overlap = E·q·k and key = E²·|k|², with its derivatives.
template <class N>
struct SquaredResidual {
  N value, by_query, by_overlap, by_key;
};

/// |q − E·k|², expanded.
template <class N>
struct WholeResidual {
  static constexpr bool suits_bf16 = true;

  TACET_INLINE explicit WholeResidual(const Settings&) {}
  TACET_INLINE SquaredResidual<N> operator()(N query, N overlap, N key) const {
    return {.value = query + (key - 2 * overlap), .by_query = 1, .by_overlap = -2, .by_key = 1};
  }
};

/// pair.query is |q|² and pair.key is |k|².
template <class N, class Residual = WholeResidual<N>>
struct AdaptiveFilter : RuleTraits {
  enum Head { h_mu, h_process, h_key_noise, h_query_noise, h_nu, h_beta };
  enum Lag { l_decay, l_precision, l_log_variance, l_spread, l_decay_by_mu, l_variance_by_mu };
  static constexpr bool reads_query = true, reads_key = true, needs_exact_delta = true;
  static constexpr bool suits_bf16 = Residual::suits_bf16;
  static constexpr int head_values = 6, lag_values = 6;

  N kappa_0, kappa_1, lambda;
  Residual measure;
  TACET_INLINE explicit AdaptiveFilter(const Settings& settings)
      : kappa_0(settings.option[afa_kappa_0]),
        kappa_1(settings.option[afa_kappa_1]),
        lambda(settings.option[afa_lambda]),
        measure(settings) {}

  N mu{}, process{}, key_noise{}, query_noise{}, over_nu{}, beta{}, over_beta{}, kappa{}, kappa_growth{};
  TACET_INLINE void read_head(const N* head) {
    mu = head[h_mu];
    process = head[h_process];
    key_noise = head[h_key_noise];
    query_noise = head[h_query_noise];
    over_nu = 1 / head[h_nu];
    beta = select(abs(head[h_beta]) > N(1e-12), head[h_beta], N(1e-12));  // backward divides by it
    over_beta = 1 / beta;
    kappa = kappa_0 + kappa_1 * head[h_nu];
    kappa_growth = kappa_1 / max(kappa, N(1e-30));
  }

  TACET_INLINE void tabulate(N lag, N* by_lag) const {
    const Fading<N> fading(mu, lag);
    const N variance =
        max(process * fading.spread + key_noise * square(fading.decay) + query_noise, N(1e-30));
    by_lag[l_decay] = fading.decay;
    by_lag[l_precision] = reciprocal(variance);
    by_lag[l_log_variance] = log2(variance) * N(ln_2);
    by_lag[l_spread] = fading.spread;
    by_lag[l_decay_by_mu] = -lag * fading.decay;
    by_lag[l_variance_by_mu] = process * fading.d_spread - 2 * key_noise * lag * square(fading.decay);
  }

  TACET_INLINE N score(N dot, const Pair<N>& pair) const {
    const N x = surprise(residual(dot, pair), pair);
    return -beta * (kappa * log1p(x) + (lambda * x + pair.by_lag[l_log_variance]));
  }
  TACET_INLINE N rescale(N old_max, N new_max) const { return exp(old_max - new_max); }
  TACET_INLINE Term<N> term(N s, const Pair<N>& pair, const RowState<N>& state) const {
    const N summand = exp(s - state.row_max);
    return {summand * pair.by_lag[l_decay], summand};
  }
  TACET_INLINE N finish(const RowState<N>& state) const {
    return select(state.row_sum > 0, 1 / state.row_sum, N(0));
  }

  struct BackwardState {
    N row_max, normaliser, delta;
  };
  TACET_INLINE BackwardState prepare_backward(const RowState<N>& state, N delta, RowGradients<N>&) const {
    return {state.row_max, finish(state), delta};
  }
  TACET_INLINE PairGradient<N> backward(N dot, N s, N a, const Pair<N>& pair, const BackwardState& saved,
                                        RowGradients<N>& d) const {
    const N decay = pair.by_lag[l_decay], precision = pair.by_lag[l_precision];
    const SquaredResidual<N> r = residual(dot, pair);
    const N x = surprise(r, pair);
    const N probability = exp(s - saved.row_max) * saved.normaliser;
    const N ds = probability * (decay * a - saved.delta), d_evidence = beta * ds;
    const N dx = -d_evidence * (kappa * reciprocal(1 + x) + lambda);
    const N d_residual = dx * (precision * over_nu), d_variance = -(d_evidence + dx * x) * precision;
    const N d_decay = probability * a + d_residual * (r.by_overlap * dot + r.by_key * 2 * decay * pair.key);
    d.query += d_residual * r.by_query;
    d.head[h_mu] += d_decay * pair.by_lag[l_decay_by_mu] + d_variance * pair.by_lag[l_variance_by_mu];
    d.head[h_process] += d_variance * pair.by_lag[l_spread];
    d.head[h_key_noise] += d_variance * square(decay);
    d.head[h_query_noise] += d_variance;
    // The score already holds the logarithm: ρ − ln Σ = s/β, and ρ is proportional to κ.
    d.head[h_nu] += (ds * s + d_evidence * pair.by_lag[l_log_variance]) * kappa_growth - dx * x * over_nu;
    d.head[h_beta] += ds * s * over_beta;
    return {probability * decay, d_residual * r.by_overlap * decay, d_residual * r.by_key * square(decay)};
  }

  TACET_INLINE SquaredResidual<N> residual(N dot, const Pair<N>& pair) const {
    const N decay = pair.by_lag[l_decay];
    return measure(pair.query, decay * dot, square(decay) * pair.key);
  }
  /// x. Rounding can push an expanded square below zero.
  TACET_INLINE N surprise(const SquaredResidual<N>& r, const Pair<N>& pair) const {
    return max(r.value, 0) * (pair.by_lag[l_precision] * over_nu);
  }
};

}  // namespace tacet::kernels
