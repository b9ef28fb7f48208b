// AFA's `radial` form, up to its two means. The channels are the parts of the residual e = q − E·k along and
// across the query's direction u, and each averages the whole of v.
//   r_0 = (e·u)²,   r_1 = |e − (e·u)·u|²,   m²_c = r_c / Σ_c,   y_c = Σ A_c·E·v
// A query's row holds q and then u; its output holds y_0 and then y_1. Each part is `call.width` wide.
#pragma once

#include "kernels/math/rows/afa_channels.h"

namespace tacet::kernels {

/// Stands for columns, so that every member of a team reads the same one of the two channels.
struct OneChannel {
  int channel;

  template <class Real>
  TACET_INLINE Real load(const Real* row) const {
    return row[channel];
  }
};

/// The residual of one pair, split.
template <class Team>
struct RadialResidual {
  using Real = typename Team::Real;
  const typename Team::Data *q, *direction, *k;
  ChannelAtLag<Real> channel[2];
  Real along, squared[2];

  TACET_INLINE RadialResidual(Team team, const Attention& call, const Meeting<Real>& pair)
      : q(team.row(call.q, pair.query)),
        direction(q + call.width),
        k(team.row(call.k, pair.key)),
        channel{{OneChannel{0}, pair.by_lag, 2}, {OneChannel{1}, pair.by_lag, 2}} {
    along = team.sum(call.width, [&](auto c) { return this->whole(c) * c.load(direction); });
    squared[0] = square(along);
    squared[1] = team.sum(call.width, [&](auto c) { return square(this->across(c)); });
  }

  TACET_INLINE Real decay() const { return channel[0].decay; }
  TACET_INLINE RobustWeight<Real> weigh(const Settings& settings, Real nu, int i) const {
    return {settings, nu, squared[i] * channel[i].precision};
  }
  template <class Columns>
  TACET_INLINE typename Team::N whole(Columns c) const {
    return c.load(q) - c.load(k) * decay();
  }
  template <class Columns>
  TACET_INLINE typename Team::N across(Columns c) const {
    return whole(c) - c.load(direction) * along;
  }
};

struct RadialForward : ChannelCall {
  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    const Index width = call.width;
    auto* y = team.row(call.y, at);
    Real row_max[2] = {Real(hidden_score), Real(hidden_score)}, row_sum[2] = {};
    for (int i = 0; i < 2; ++i)
      team.each(width, [&](auto c) { c.store(y + i * width, typename Team::N(0)); });
    each_meeting(team, at, false, [&](const Meeting<Real>& pair) {
      const auto* v = team.row(call.v, pair.key);
      const RadialResidual<Team> residual(team, call, pair);
      for (int i = 0; i < 2; ++i) {
        const Real rho = residual.weigh(call.settings, nu(team, at), i).rho;
        const SoftmaxStep<Real> step(row_max[i], beta(team, at) * (rho - residual.channel[i].log_variance));
        const Real weight = step.mass * residual.decay() * pair.undropped;
        auto* mean = y + i * width;
        team.each(width, [&](auto c) { c.store(mean, c.load(mean) * step.kept + c.load(v) * weight); });
        row_max[i] = step.row_max;
        row_sum[i] = row_sum[i] * step.kept + step.mass;
      }
    });
    for (int i = 0; i < 2; ++i) {
      const Real normaliser = 1 / max(row_sum[i], 1);  // the maximum's mass is 1; an empty row stays 0
      team.each(width, [&](auto c) { c.store(y + i * width, c.load(y + i * width) * normaliser); });
      if (team.leads()) {
        team.row(call.saved, at)[i] = row_max[i];
        team.row(call.saved, at)[2 + i] = normaliser;
      }
    }
  }
};

/// ds_c is as in the tensor form, and dm²_c = β·ρ′·ds_c. With t = e − (e·u)·u:
///   dt = 2·dm²_1·t/Σ_1,   d(e·u) = 2·dm²_0·(e·u)/Σ_0 − dt·u
///   de = dt + d(e·u)·u,   du = d(e·u)·e − (e·u)·dt
struct RadialBackward : ChannelCall {
  ChannelGradients d;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    constexpr int head_values = AdaptiveFilter<Real>::head_values;
    Real d_head[2 * head_values] = {};
    each_meeting(team, at, d.at_key, [&](const Meeting<Real>& pair) { meet(team, pair, d_head); });
    if (d.at_key || !team.leads()) return;
    for (int i = 0; i < 2 * head_values; ++i) team.row(d.d_head, at)[i] = d_head[i];
  }

  template <class Team, class Real>
  TACET_INLINE void meet(Team team, const Meeting<Real>& pair, Real* d_head) const {
    const Index width = call.width;
    const auto *dy = team.row(d.dy, pair.query), *v = team.row(call.v, pair.key);
    const Real *saved = team.row(call.saved, pair.query), sharpness = beta(team, pair.query);
    const RadialResidual<Team> e(team, call, pair);
    const RobustWeight<Real> weight[2] = {e.weigh(call.settings, nu(team, pair.query), 0),
                                          e.weigh(call.settings, nu(team, pair.query), 1)};
    Real probability[2], a[2], ds[2], d_distance[2];
    for (int i = 0; i < 2; ++i) {
      probability[i] =
          exp(min(sharpness * (weight[i].rho - e.channel[i].log_variance) - saved[i], 0)) * saved[2 + i];
      a[i] = team.sum(width, [&](auto c) { return c.load(dy + i * width) * c.load(v); }) * pair.undropped;
      ds[i] = probability[i] * (e.decay() * a[i] - team.row(d.delta, pair.query)[i]);
      d_distance[i] = sharpness * weight[i].by_distance * ds[i];
    }
    const Real stretch = 2 * d_distance[1] * e.channel[1].precision;
    const Real d_along = 2 * d_distance[0] * e.channel[0].precision * e.along -
                         stretch * team.sum(width, [&](auto c) { return e.across(c) * c.load(e.direction); });
    const auto d_residual = [&](auto c) { return e.across(c) * stretch + c.load(e.direction) * d_along; };

    if (d.at_key) {
      team.each(width, [&](auto c) {
        const auto d_carried = c.load(dy) * probability[0] + c.load(dy + width) * probability[1];
        add_to(c, team.row(d.dk, pair.key), d_residual(c) * -e.decay());
        add_to(c, team.row(d.dv, pair.key), d_carried * (e.decay() * pair.undropped));
      });
      return;
    }
    auto* dq = team.row(d.dq, pair.query);
    team.each(width, [&](auto c) {
      add_to(c, dq, d_residual(c));
      add_to(c, dq + width, e.whole(c) * d_along - e.across(c) * (stretch * e.along));
    });
    // The two channels have one μ, whose gradients are summed, so the first takes the path through e.
    const Real through_e[2] = {-team.sum(width, [&](auto c) { return d_residual(c) * c.load(e.k); }), 0};
    for (int i = 0; i < 2; ++i) {
      e.channel[i].head_gradients(weight[i], sharpness, ds[i], d_distance[i], e.squared[i],
                                  probability[i] * a[i] + through_e[i],
                                  [&](int which, Real more) { d_head[2 * which + i] += more; });
    }
  }
};

}  // namespace tacet::kernels
