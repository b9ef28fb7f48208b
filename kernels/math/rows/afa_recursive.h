// AFA's `recursive` form: a Kalman filter over the values, which trusts a surprising one less.
// Its state is a mean y and one variance P. With R = key_noise, a document starts at y = v, P = R:
//   P⁻ = E²·P + process·spread,   s = v − E·y,   trust = exp ρ(|s|² / (P⁻ + R)) / R
//   P = P⁻ / (1 + P⁻·trust),   y = E·y + P·trust·s
// A team walks one head of one sequence. These kernels are always launched in the wide type.
#pragma once

#include "kernels/math/rows/afa_channels.h"

namespace tacet::kernels {

struct KalmanCall {
  enum Head { h_mu, h_process, h_key_noise, h_nu, head_values };
  Settings settings;
  Rows v, y;          // [B, H, T, D]
  WideRows variance;  // [B, H, T, 1]; the caller sets the first token's
  WideRows head;      // [1, H, 1, head_values]
  WideRows time;      // [B, 1, T, 2]; else 0, 1, 2…
  IntRows documents;  // optional
  Index length, width;

  TACET_INLINE bool starts_document(At token) const {
    return documents && documents_of(documents, token.b)[token.t].begin == token.t;
  }
};

/// The update at token `now`, from the state that the token before it left.
template <class Team>
struct KalmanStep {
  using Real = typename Team::Real;
  const typename Team::Data *value, *mean;
  const Real* head;
  Real lag;
  Fading<Real> fading;
  Real old_variance, prior, expected;  // P, P⁻ and P⁻ + R
  Real distance2;
  RobustWeight<Real> weight;
  Real trust, shrink, variance;

  TACET_INLINE KalmanStep(Team team, const KalmanCall& call, At now, At before)
      : value(team.row(call.v, now)),
        mean(team.row(call.y, before)),
        head(team.row(call.head, now)),
        lag(call.time ? time_between(team.row(call.time, before), team.row(call.time, now)) : 1),
        fading(head[KalmanCall::h_mu], lag),
        old_variance(*team.row(call.variance, before)),
        prior(square(fading.decay) * old_variance + head[KalmanCall::h_process] * fading.spread),
        expected(prior + head[KalmanCall::h_key_noise]),
        distance2(surprise2(team, call.width) / expected),
        weight(call.settings, head[KalmanCall::h_nu], distance2),
        trust(exp(weight.rho) / head[KalmanCall::h_key_noise]),
        shrink(1 / (1 + prior * trust)),
        variance(prior * shrink) {}

  TACET_INLINE Real gain() const { return variance * trust; }
  template <class Columns>
  TACET_INLINE typename Team::N surprise(Columns c) const {
    return c.load(value) - c.load(mean) * fading.decay;
  }
  TACET_INLINE Real surprise2(Team team, Index width) const {
    return team.sum(width, [&](auto c) { return square(this->surprise(c)); });
  }
};

struct KalmanForward : KalmanCall {
  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    team.each(width, [&](auto c) { c.store(team.row(y, at), c.load(team.row(v, at))); });
    for (Index t = 1; t < length; ++t) {
      const At now{at.b, at.h, t};
      if (starts_document(now)) {
        team.each(width, [&](auto c) { c.store(team.row(y, now), c.load(team.row(v, now))); });
        if (team.leads()) *team.row(variance, now) = team.row(head, now)[h_key_noise];
        team.sync();
        continue;
      }
      const KalmanStep<Team> step(team, *this, now, {at.b, at.h, t - 1});
      team.each(width, [&](auto c) {
        c.store(team.row(y, now), c.load(step.mean) * step.fading.decay + step.surprise(c) * step.gain());
      });
      if (team.leads()) *team.row(variance, now) = step.variance;
      team.sync();
    }
  }
};

/// Walks back in time. `dv` starts as dy: a row collects the gradient of its mean, and then becomes that of
/// its value.
struct KalmanBackward : KalmanCall {
  Rows dv;
  WideRows d_head;  // [B, H, 1, head_values]

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    Real d_values[head_values] = {}, d_variance = 0;
    for (Index t = length - 1; t > 0; --t) {
      const At now{at.b, at.h, t}, before{at.b, at.h, t - 1};
      if (starts_document(now)) {
        d_values[h_key_noise] += d_variance;
        d_variance = 0;
        continue;
      }
      const KalmanStep<Team> step(team, *this, now, before);
      const Real decay = step.fading.decay;
      auto* dy = team.row(dv, now);

      const Real d_gain = team.sum(width, [&](auto c) { return c.load(dy) * step.surprise(c); });
      d_variance += d_gain * step.trust;
      const Real d_rho = (d_gain - d_variance * step.variance) * step.gain();
      const Real d_surprise2 = d_rho * step.weight.by_distance / step.expected;
      const Real d_expected = -d_surprise2 * step.distance2;
      const Real d_prior = d_variance * square(step.shrink) + d_expected;

      const auto ds = [&](auto c) { return c.load(dy) * step.gain() + step.surprise(c) * (2 * d_surprise2); };
      const Real d_decay = team.sum(width, [&](auto c) { return (c.load(dy) - ds(c)) * c.load(step.mean); }) +
                           2 * decay * step.old_variance * d_prior;
      team.each(width, [&](auto c) {
        add_to(c, team.row(dv, before), (c.load(dy) - ds(c)) * decay);
        c.store(dy, ds(c));
      });
      d_values[h_mu] += d_prior * step.head[h_process] * step.fading.d_spread - d_decay * step.lag * decay;
      d_values[h_process] += d_prior * step.fading.spread;
      d_values[h_key_noise] += d_expected - d_rho / step.head[h_key_noise];
      d_values[h_nu] += d_rho * step.weight.by_nu;
      d_variance = d_prior * square(decay);
    }
    d_values[h_key_noise] += d_variance;
    if (!team.leads()) return;
    for (int i = 0; i < head_values; ++i) team.row(d_head, at)[i] = d_values[i];
  }
};

}  // namespace tacet::kernels
