// XSA: removes from each output its component along the token's own value.
//   z = y − strength·c·v,   c = y·v / max(|v|², 1e-8)
#pragma once

#include "kernels/math/rows.h"

namespace tacet::kernels {

inline constexpr double least_own_square = 1e-8;

struct ExcludeSelf {
  Rows y, own, z;
  WideRows strength;  // 1 unless given
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    const auto *in = team.row(y, at), *v = team.row(own, at);
    const Real length2 =
        max(team.sum(width, [&](auto c) { return square(c.load(v)); }), Real(least_own_square));
    const Real overlap = team.sum(width, [&](auto c) { return c.load(in) * c.load(v); }) / length2;
    const Real removed = strength ? *team.row(strength, at) * overlap : overlap;
    auto* out = team.row(z, at);
    team.each(width, [&](auto c) { c.store(out, c.load(in) - c.load(v) * removed); });
  }
};

/// With e = strength·(dz·v)/|v|²:   dy = dz − e·v,   dv = −strength·c·dz − e·y + 2·c·e·v
/// The last term is the path through |v|², which is cut where the floor holds.
struct ExcludeSelfBackward {
  Rows y, own, dz, dy, d_own;
  WideRows strength, d_strength;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    const auto *in = team.row(y, at), *v = team.row(own, at), *upstream = team.row(dz, at);
    const Real length2 = team.sum(width, [&](auto c) { return square(c.load(v)); });
    const Real floored = max(length2, Real(least_own_square));
    const Real amount = strength ? *team.row(strength, at) : 1;
    const Real overlap = team.sum(width, [&](auto c) { return c.load(in) * c.load(v); }) / floored;
    const Real along = team.sum(width, [&](auto c) { return c.load(upstream) * c.load(v); });
    const Real e = amount * along / floored, stretch = length2 == floored ? 2 * overlap * e : 0;
    auto *out = team.row(dy, at), *out_own = team.row(d_own, at);
    team.each(width, [&](auto c) {
      c.store(out, c.load(upstream) - c.load(v) * e);
      c.store(out_own, c.load(v) * stretch - c.load(upstream) * (amount * overlap) - c.load(in) * e);
    });
    if (d_strength && team.leads()) *team.row(d_strength, at) = -overlap * along;
  }
};

}  // namespace tacet::kernels
