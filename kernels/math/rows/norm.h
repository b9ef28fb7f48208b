// LayerNorm and RMSNorm, fused with what comes before them in a transformer: dropout of a branch, and the
// residual sum. RMSNorm is LayerNorm with the mean taken to be 0.
#pragma once

#include "kernels/math/random.h"
#include "kernels/math/rows.h"

namespace tacet::kernels {

/// What dropout multiplies the columns of one row by.
template <class Team>
TACET_INLINE auto dropout_of_row(const DropoutMask& mask, Index row) {
  using N = typename Team::N;
  return [mask, key = mask.active() ? mask.row_key(row) : 0U](auto c) {
    return mask.active() ? mask.factor<N>(decltype(c.bits())(key), c.bits()) : N(1);
  };
}

/// y = dropout(x). It is its own backward.
struct Drop {
  Rows x, y;
  DropoutMask mask;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const auto keep = dropout_of_row<Team>(mask, at.flat);
    team.each(width, [&](auto c) { c.store(team.row(y, at), keep(c) * c.load(team.row(x, at))); });
  }
};

/// sum = x + dropout(branch), or just x;   y = gain·(sum − mean)/σ + bias;   stats = (mean, 1/σ)
struct AddNorm {
  WideRows x, sum, gain, bias, stats;
  Rows branch, y;
  DropoutMask mask;
  Index width;
  double epsilon;
  bool centres;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    auto* row = team.row(sum, at);
    if (branch) {
      const auto keep = dropout_of_row<Team>(mask, at.flat);
      team.each(width, [&](auto c) {
        c.store(row, c.load(team.row(x, at)) + keep(c) * c.load(team.row(branch, at)));
      });
    }
    const Real mean = centres ? team.sum(width, [&](auto c) { return c.load(row); }) / Real(width) : 0;
    const Real variance = team.sum(width, [&](auto c) { return square(c.load(row) - mean); }) / Real(width);
    const Real over_sigma = 1 / sqrt(variance + Real(epsilon));
    auto* out = team.row(y, at);
    team.each(width, [&](auto c) {
      const auto scaled = (c.load(row) - mean) * over_sigma * c.load(team.row(gain));
      c.store(out, bias ? scaled + c.load(team.row(bias)) : scaled);
    });
    if (!team.leads()) return;
    team.row(stats, at)[0] = mean;
    team.row(stats, at)[1] = over_sigma;
  }
};

/// With x̂ the normalised row and g = gain·dy:   dx = d_sum + (g − mean(g) − x̂·mean(g·x̂))/σ
/// A team takes a group of rows, and also leaves their part of d_gain = Σ dy·x̂ and d_bias = Σ dy.
struct AddNormBackward {
  WideRows sum, gain, stats, d_sum, dx;
  Rows dy, d_branch;
  WideRows d_gain, d_bias;  // [groups, width]
  DropoutMask mask;
  Index rows, group_rows, width;
  bool centres;  // else the term mean(g) is left out

  template <class Team>
  TACET_INLINE void operator()(Team team, At group) const {
    const Index first = group.t * group_rows;
    for (Index t = first; t < lesser(first + group_rows, rows); ++t)
      add_row(team, {0, 0, t}, group, t == first);
  }

  template <class Team>
  TACET_INLINE void add_row(Team team, At at, At group, bool is_first) const {
    using Real = typename Team::Real;
    using N = typename Team::N;
    const Real mean = team.row(stats, at)[0];
    const Real over_sigma = team.row(stats, at)[1];
    const auto centred = [&, row = team.row(sum, at)](auto c) { return c.load(row) - mean; };
    const auto unit = [&](auto c) { return centred(c) * over_sigma; };
    const auto upstream = [row = team.row(dy, at)](auto c) { return c.load(row); };
    const auto g = [&](auto c) { return upstream(c) * c.load(team.row(gain)); };
    const Real level = centres ? team.sum(width, g) / Real(width) : 0;
    const Real along = team.sum(width, [&](auto c) { return g(c) * unit(c); }) / Real(width);
    const auto keep = dropout_of_row<Team>(mask, at.t);
    auto* out = team.row(dx, at);
    team.each(width, [&](auto c) {
      const auto so_far = [&](const WideRows& part) {
        return is_first ? N(0) : c.load(team.row(part, group));
      };
      N total = (g(c) - level - unit(c) * along) * over_sigma;
      if (d_sum) total += c.load(team.row(d_sum, at));
      const N for_gain = so_far(d_gain) + upstream(c) * centred(c) * over_sigma;
      const N for_bias = d_bias ? so_far(d_bias) + upstream(c) : N(0);
      c.store(out, total);
      if (d_branch) c.store(team.row(d_branch, at), keep(c) * total);
      c.store(team.row(d_gain, group), for_gain);
      if (d_bias) c.store(team.row(d_bias, group), for_bias);
    });
  }
};

}  // namespace tacet::kernels
