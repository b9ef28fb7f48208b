// AFA's `tensor` form: every complex number of a head is a channel, with its own decay E_c.
//   r_c = |q_c − E_c·k_c|²,   m² = sum of r_c / Σ_c,   y_c = Σ A_c·E_c·v_c
// A row holds its C real parts and then its C imaginary parts, so that a team's lanes are channels.
#pragma once

#include "kernels/math/rows/afa_channels.h"

namespace tacet::kernels {

/// q_c − E_c·k_c for some channels.
template <class N>
struct TensorResidual : ChannelAtLag<N> {
  N real, imaginary;

  template <class Columns, class Data, class Real>
  TACET_INLINE TensorResidual(Columns c, const Data* q, const Data* k, const Real* by_lag, Index channels)
      : ChannelAtLag<N>(c, by_lag, channels),
        real(c.load(q) - this->decay * c.load(k)),
        imaginary(c.load(q + channels) - this->decay * c.load(k + channels)) {}

  TACET_INLINE N squared() const { return square(real) + square(imaginary); }
};

struct TensorCall : ChannelCall {
  template <class Team, class Real>
  TACET_INLINE RobustWeight<typename Team::N> weigh(Team team, const Meeting<Real>& pair) const {
    const auto *q = team.row(call.q, pair.query), *k = team.row(call.k, pair.key);
    const Real distance2 = team.sum(channels, [&](auto c) {
      const TensorResidual<typename Team::N> residual(c, q, k, pair.by_lag, channels);
      return residual.squared() * residual.precision;
    });
    return {call.settings, nu(team, pair.query), distance2};
  }
};

struct TensorForward : TensorCall {
  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using N = typename Team::N;
    using Real = typename Team::Real;
    auto *real = team.row(call.y, at), *imaginary = real + channels;
    Real *row_max = team.row(call.saved, at), *row_sum = row_max + channels;
    const Real sharpness = beta(team, at);
    team.each(channels, [&](auto c) {
      c.store(real, N(0));
      c.store(imaginary, N(0));
      c.store(row_max, N(hidden_score));
      c.store(row_sum, N(0));
    });
    each_meeting(team, at, false, [&](const Meeting<Real>& pair) {
      const auto* v = team.row(call.v, pair.key);
      const N rho = weigh(team, pair).rho;
      team.each(channels, [&](auto c) {
        const ChannelAtLag<N> channel(c, pair.by_lag, channels);
        const SoftmaxStep<N> step(c.load(row_max), sharpness * (rho - channel.log_variance));
        const N weight = step.summand * channel.decay * pair.undropped;
        c.store(row_max, step.row_max);
        c.store(row_sum, c.load(row_sum) * step.kept + step.summand);
        c.store(real, c.load(real) * step.kept + weight * c.load(v));
        c.store(imaginary, c.load(imaginary) * step.kept + weight * c.load(v + channels));
      });
    });
    team.each(channels, [&](auto c) {
      const N normaliser =
          reciprocal(max(c.load(row_sum), N(1)));  // the maximum's summand is 1; an empty row stays 0
      c.store(row_sum, normaliser);
      c.store(real, c.load(real) * normaliser);
      c.store(imaginary, c.load(imaginary) * normaliser);
    });
  }
};

/// With a_c = dy_c·v_c:   ds_c = A_c·(E_c·a_c − Δ_c),   dm² = β·ρ′·Σ ds_c,   dq_c = 2·dm²·(q_c − E_c·k_c)/Σ_c
struct TensorBackward : TensorCall {
  ChannelGradients d;

  template <class N>
  struct Pull {
    N probability, a, ds;
  };

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Index end = d.owner == Owner::head ? call.queries : at.t + 1;
    for (; at.t < end; ++at.t)
      each_meeting(team, at, d.owner == Owner::key, [&](const auto& pair) { meet(team, pair); });
  }

  template <class Team, class Real>
  TACET_INLINE void meet(Team team, const Meeting<Real>& pair) const {
    using N = typename Team::N;
    const N sharpness = beta(team, pair.query);
    const auto *q = team.row(call.q, pair.query), *dy = team.row(d.dy, pair.query);
    const auto *k = team.row(call.k, pair.key), *v = team.row(call.v, pair.key);
    const Real *saved = team.row(call.saved, pair.query), *delta = team.row(d.delta, pair.query);
    const RobustWeight<N> weight = weigh(team, pair);
    const auto pull_on = [&](auto c) {
      const ChannelAtLag<N> channel(c, pair.by_lag, channels);
      const N score = sharpness * (weight.rho - channel.log_variance);
      const N probability = exp(min(score - c.load(saved), N(0))) * c.load(saved + channels);
      const N a = (c.load(dy) * c.load(v) + c.load(dy + channels) * c.load(v + channels)) * pair.undropped;
      return Pull<N>{probability, a, probability * (channel.decay * a - c.load(delta))};
    };
    const N d_distance =
        sharpness * weight.by_distance * team.sum(channels, [&](auto c) { return pull_on(c).ds; });

    team.each(channels, [&](auto c) {
      const Pull<N> pull = pull_on(c);
      const TensorResidual<N> residual(c, q, k, pair.by_lag, channels);
      const auto add_complex = [&](auto* row, N factor, N real, N imaginary) {
        add_to(c, row, factor * real);
        add_to(c, row + channels, factor * imaginary);
      };
      const N stretch = 2 * d_distance * residual.precision;
      if (d.owner != Owner::query) {
        add_complex(team.row(d.dk, pair.key), -stretch * residual.decay, residual.real, residual.imaginary);
        add_complex(team.row(d.dv, pair.key), pull.probability * residual.decay * pair.undropped, c.load(dy),
                    c.load(dy + channels));
      }
      if (d.owner == Owner::key) return;
      add_complex(team.row(d.dq, pair.query), stretch, residual.real, residual.imaginary);
      const N d_decay = pull.probability * pull.a -
                        stretch * (residual.real * c.load(k) + residual.imaginary * c.load(k + channels));
      residual.head_gradients(
          weight, sharpness, pull.ds, d_distance, residual.squared(), d_decay,
          [&](int which, N more) { add_to(c, team.row(d.d_head, pair.query) + which * channels, more); });
    });
  }
};

}  // namespace tacet::kernels
