// Rotations. Columns 2c and 2c + 1 of a row are the real and imaginary parts of one complex number.
#pragma once

#include "kernels/math/rows.h"

namespace tacet::kernels {

/// The speeds of rotary embeddings: theta^(−2c/D), with the slow ones slowed further, as RopeScaling
/// describes.
struct RopeSpeeds {
  double log_theta;
  double factor, low_speed, high_speed;

  TACET_INLINE double operator()(Index c, Index width) const {
    const double speed = exp(-log_theta * (static_cast<double>(2 * c) / static_cast<double>(width)));
    if (factor == 1 || speed >= high_speed) return speed;
    const double kept = speed <= low_speed ? 0 : (speed - low_speed) / (high_speed - low_speed);
    return speed * (kept + (1 - kept) / factor);
  }
};

/// rotations[b, h, t, c] = e^(i·time·speed), computed in double: in float a late token's angle is far off.
/// Time is first + t unless given; speed is that of `rope` unless given.
struct RotationTable {
  WideRows time, speed, rotations;
  Index first, width;
  RopeSpeeds rope;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    const Real* stamp = time ? team.row(time, at) : nullptr;  // in two parts; see time.h
    const double now = time ? static_cast<double>(stamp[0]) + stamp[1] : static_cast<double>(first + at.t);
    Real* out = team.row(rotations, at);
    team.each_index(width / 2, [&](Index c) {
      const double angle = now * (speed ? team.row(speed, at)[c] : rope(c, width));
      out[2 * c] = Real(cos(angle));
      out[2 * c + 1] = Real(sin(angle));
    });
  }
};

/// The complex product x·w for sign = 1, or x·conj(w) for sign = −1.
template <class N, class Columns, class X, class W>
TACET_INLINE N complex_product(Columns c, const X* x, const W* w, N sign) {
  using Bits = decltype(c.bits());
  const auto imaginary = (c.bits() & Bits(1U)) >= Bits(1U);
  const N own = c.load(w), partner = c.load_partner(w);
  return c.load(x) * select(imaginary, partner, own) +
         sign * c.load_partner(x) * select(imaginary, own, -partner);
}

/// y = x·rotations, or x·conj(rotations).
struct Rotate {
  Rows x, y;
  WideRows rotations;
  Index width;
  int sign;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const auto* in = team.row(x, at);
    const auto* by = team.row(rotations, at);
    auto* out = team.row(y, at);
    team.each(width, [&](auto c) { c.store(out, complex_product(c, in, by, typename Team::N(sign))); });
  }
};

/// product = x·conj(w), widened: the gradient of Rotate's table.
struct Correlate {
  Rows x, w;
  WideRows product;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const auto *a = team.row(x, at), *b = team.row(w, at);
    auto* out = team.row(product, at);
    team.each(width, [&](auto c) { c.store(out, complex_product(c, a, b, typename Team::N(-1))); });
  }
};

}  // namespace tacet::kernels
