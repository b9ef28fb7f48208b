// Builds a rule for one head, and hands it the Pair of each query and key.
#pragma once

#include "kernels/cpu/simd/tiles.h"

namespace tacet::kernels::TACET_TARGET {

/// The rule of one head. On a regular grid of time this also tabulates every lag, once.
template <class Rule>
Rule rule_of_head(const Attention& call, const Workspace& space, Index h) {
  const Rule rule = call.rule_of_head<Real, N>(Rule(call.settings), h);
  if constexpr (Rule::lag_values > 0) {
    // Entry e is for query − key = e − (Tk − 1), so a vector of queries reads neighbouring entries.
    for (Index e = 0; !call.time && e < call.keys + call.queries + lanes; e += lanes) {
      N by_lag[most_lag_values];
      rule.tabulate(abs(N(static_cast<Real>(e + 1 - call.queries)) + lane_numbers<Real>()), by_lag);
      for (int i = 0; i < Rule::lag_values; ++i) store(space.lag_table.row(i) + e, by_lag[i]);
    }
  }
  return rule;
}

/// The pairs of one tile of keys with the vector of queries that starts at `lane`.
template <class Rule>
class Pairs {
 public:
  TACET_INLINE Pairs(const Rule& rule, const QueryTile& queries, KeyTile tile, Index lane)
      : rule_(rule), first_(static_cast<Real>(tile.first)), count_(tile.count) {
    const Attention& call = queries.call;
    if constexpr (Rule::reads_query) query_ = queries.read(call.query_value, lane);
    if (Rule::reads_key && call.key_value) {
      keys_ = Access::row(call.key_value, {queries.at.b, queries.at.h, tile.first});
      key_step_ = call.key_value.t_stride;
    }
    if constexpr (Rule::lag_values > 0) {
      lags_ = queries.space.lag_table;
      if (call.time) {
        tabulate_stamps(queries, tile, lane);
        lag_step_ = lanes;
      } else {
        lags_.data += queries.at.t + lane - tile.first + call.keys - 1;
      }
    }
  }

  TACET_INLINE Pair<N> operator[](Index j) const {
    Pair<N> pair{query_, keys_[j * key_step_], first_ + static_cast<Real>(j)};
#pragma GCC unroll 8
    for (int i = 0; i < Rule::lag_values; ++i) pair.by_lag[i] = load(lags_.row(i) + j * lag_step_);
    return pair;
  }

  /// Turns this vector's column of products into scores, perhaps in place, and returns the highest.
  /// The keys before `edge`, which every query sees, have a loop of their own with no mask.
  TACET_INLINE N score(const Real* dots, Real* scores, const Real* seen, Index edge) const {
    N tile_max = hidden_score;
    const auto unmasked = [&](Index j) { return rule_.score(load(dots + j * query_tile), (*this)[j]); };
    const auto keep = [&](Index j, N s) {
      store(scores + j * query_tile, s);
      tile_max = max(tile_max, s);
    };
    for (Index j = 0; j < edge; ++j) keep(j, unmasked(j));
    for (Index j = edge; j < count_; ++j)
      keep(j, select(load(seen + j * query_tile) > 0, unmasked(j), N(hidden_score)));
    return tile_max;
  }

 private:
  /// With time stamps no two pairs need share a lag, so the table holds just these pairs.
  [[gnu::noinline]] void tabulate_stamps(const QueryTile& queries, KeyTile tile, Index lane) const {
    const Attention& call = queries.call;
    const Index count = lesser(lanes, queries.count - lane);
    for (Index j = 0; j < tile.count; ++j) {
      Real lags[lanes] = {};
      for (Index i = 0; i < count; ++i)
        lags[i] = call.lag<Real>(queries.at.b, queries.at.t + lane + i, tile.first + j);
      N by_lag[most_lag_values];
      rule_.tabulate(load(lags), by_lag);
      for (int i = 0; i < Rule::lag_values; ++i) store(lags_.row(i) + j * lanes, by_lag[i]);
    }
  }

  static constexpr Real one = 1;
  const Rule rule_;
  N query_ = 0;
  Real first_;
  Index count_;
  const Real* keys_ = &one;
  Index key_step_ = 0, lag_step_ = -1;
  Vectors lags_{};
};

}  // namespace tacet::kernels::TACET_TARGET
