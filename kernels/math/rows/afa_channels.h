// The groundwork of AFA's `tensor` form. That splits the residual q − E·k into C channels, each with a
// noise and a softmax of its own, so a pair has C weights and does not fit the tiled skeletons.
//   A_c = softmax of β·(ρ(m²) − ln Σ_c),   with m² from the channels' squared residuals r_c
// A team owns one query, or in the second half of backward one key, and walks its partners one at a time.
// Nothing is kept for a pair, so memory is linear in T. These kernels are always launched in the wide type.
#pragma once

#include "kernels/attention.h"
#include "kernels/math/rules/adaptive_filter.h"

namespace tacet::kernels {

/// ρ at the squared distance m², and its derivatives. The options are those of AdaptiveFilter.
/// All channels share it. It is an N even so, because the CPU's vector logarithm is the quicker one.
template <class N>
struct RobustWeight {
  N rho, by_distance, by_nu;

  TACET_INLINE RobustWeight(const Settings& settings, N nu, N distance2) {
    const N kappa_by_nu = N(settings.option[afa_kappa_1]);
    const N lambda = N(settings.option[afa_lambda]);
    const N kappa = N(settings.option[afa_kappa_0]) + kappa_by_nu * nu;
    const N over_nu = 1 / nu;
    const N x = distance2 * over_nu;
    const N softened = log1p(x);
    rho = -(kappa * softened + lambda * x);
    by_distance = -(kappa / (1 + x) + lambda) * over_nu;
    by_nu = -kappa_by_nu * softened - by_distance * x;
  }
};

/// row[column] += x
template <class Columns, class Element, class N>
TACET_INLINE void add_to(Columns c, Element* row, N x) {
  c.store(row, c.load(row) + x);
}

/// One step of a softmax that is summed as its scores arrive: old sums are scaled by `kept`, and the new
/// score adds `summand`. One of the two is always 1, so one exponential serves.
template <class N>
struct SoftmaxStep {
  N row_max, kept, summand;

  TACET_INLINE SoftmaxStep(N old_max, N score) {
    const N lower = exp(-abs(score - old_max));
    const auto rises = score > old_max;
    row_max = select(rises, score, old_max);
    kept = select(rises, lower, N(1));
    summand = select(rises, N(1), lower);
  }
};

/// What AdaptiveFilter::tabulate gives for some channels, read from a row of [lag_values, C].
template <class N>
struct ChannelAtLag {
  using Rule = AdaptiveFilter<N>;
  N decay, precision, log_variance, spread, decay_by_mu, variance_by_mu;

  template <class Columns, class Real>
  TACET_INLINE ChannelAtLag(Columns c, const Real* by_lag, Index channels)
      : decay(c.load(by_lag + Rule::l_decay * channels)),
        precision(c.load(by_lag + Rule::l_precision * channels)),
        log_variance(c.load(by_lag + Rule::l_log_variance * channels)),
        spread(c.load(by_lag + Rule::l_spread * channels)),
        decay_by_mu(c.load(by_lag + Rule::l_decay_by_mu * channels)),
        variance_by_mu(c.load(by_lag + Rule::l_variance_by_mu * channels)) {}

  /// Calls add(which, gradient) for each head value. `ds` is the gradient of this channel's score,
  /// `d_distance` that of m², and `residual` is r_c.
  template <class Add>
  TACET_INLINE void head_gradients(const RobustWeight<N>& weight, N beta, N ds, N d_distance, N residual,
                                   N d_decay, Add add) const {
    const N d_variance = -(beta * ds + d_distance * residual * precision) * precision;
    add(Rule::h_mu, d_decay * decay_by_mu + d_variance * variance_by_mu);
    add(Rule::h_process, d_variance * spread);
    add(Rule::h_key_noise, d_variance * square(decay));
    add(Rule::h_query_noise, d_variance);
    add(Rule::h_nu, ds * (beta * weight.by_nu));
    add(Rule::h_beta, ds * (weight.rho - log_variance));
  }
};

/// A query and a key that it sees.
template <class Real>
struct Meeting {
  At query, key;
  const Real* by_lag;  // [lag_values, C]
  Real undropped;      // what dropout multiplies their weights by
};

/// In `call`, the head values are [1, H, 1, head_values · C], and `saved` is [B, H, Tq, 2 · C]: each
/// channel's row_max, and one over its row_sum. There are as many key heads as query heads.
struct ChannelCall {
  Attention call;
  WideRows by_lag;  // a row for each lag, [1, H, Tk, ·]; with time stamps, room for each team, [B, H, Tk, ·]
  Index channels;

  // clang-format off
  template <class Team> TACET_INLINE auto nu(Team team, At at) const { return head(team, at)[AdaptiveFilter<float>::h_nu * channels]; }
  template <class Team> TACET_INLINE auto beta(Team team, At at) const { return head(team, at)[AdaptiveFilter<float>::h_beta * channels]; }
  template <class Team> TACET_INLINE const auto* head(Team team, At at) const { return team.row(call.head_values, at); }
  // clang-format on

  /// Fills the row of `by_lag` at `at`.
  template <class Team>
  TACET_INLINE void tabulate(Team team, At at, typename Team::Real lag) const {
    using N = typename Team::N;
    using Rule = AdaptiveFilter<N>;
    team.each(channels, [&](auto c) {
      N values[Rule::head_values], found[Rule::lag_values];
      for (int i = 0; i < Rule::head_values; ++i) values[i] = c.load(head(team, at) + i * channels);
      Rule rule(call.settings);
      rule.read_head(values);
      rule.tabulate(lag, found);
      for (int i = 0; i < Rule::lag_values; ++i) c.store(team.row(by_lag, at) + i * channels, found[i]);
    });
  }

  /// Calls visit(Meeting) for every key that the query `at` sees, or for every query that sees the key `at`.
  template <class Team, class Visit>
  TACET_INLINE void each_meeting(Team team, At at, bool at_key, Visit visit) const {
    using Real = typename Team::Real;
    const Visibility<Index> visibility = at_key ? call.visibility().transposed() : call.visibility();
    const Span<Index> others = visibility.reach(at.t, 1, documents_of(call.documents, at.b));
    for (Index other = others.begin; other < others.end; ++other) {
      const At query{at.b, at.h, at_key ? other : at.t}, key{at.b, at.h, at_key ? at.t : other};
      if (call.mask && team.row(call.mask, query)[key.t] == 0) continue;
      const Index place = call.place(query.t);
      if (call.time) {
        team.sync();  // the last meeting's row has been read
        tabulate(team, at, call.lag<Real>(at.b, query.t, key.t));
        team.sync();
      }
      const Index row = call.time ? at.t : greater(place - key.t, key.t - place);
      visit(Meeting<Real>{query, key, team.row(by_lag, {at.b, at.h, row}), undropped<Real>(query, key.t)});
    }
  }

  template <class Real>
  TACET_INLINE Real undropped(At query, Index key) const {
    if (!call.dropout.active()) return 1;
    return call.dropout.factor<Real>(call.dropout.row_key(call.flat_row(query.b, query.h, query.t)),
                                     static_cast<std::uint32_t>(key));
  }
};

/// What a team owns in backward. A query has dq and d_head, and a key dk and dv, so that takes two launches.
/// A head has all four, and meets each pair only once; but there are far fewer heads to share out.
enum class Owner { query, key, head };

/// Backward adds to these.
struct ChannelGradients {
  Rows dy, dq, dk, dv;
  WideRows delta;   // [B, H, Tq, C]: dy·y within each channel
  WideRows d_head;  // [B, H, Tq, head_values · C]
  Owner owner;
};

/// Without time stamps, all that depends on the lag alone is computed once.
struct TabulateLags : ChannelCall {
  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    tabulate(team, at, static_cast<typename Team::Real>(at.t));
  }
};

}  // namespace tacet::kernels
