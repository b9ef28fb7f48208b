// Filters along time.
#pragma once

#include "kernels/math/visibility.h"

namespace tacet::kernels {

/// taps[n] ∝ exp(−n²/2σ²), summing to 1. Made on the device, so that a captured step needs no upload.
struct GaussianTaps {
  WideRows taps;
  Index count;
  double sigma;

  template <class Team>
  TACET_INLINE void operator()(Team team, At) const {
    const auto bell = [&](auto c) {
      return exp(square(c.index()) * typename Team::Real(-0.5 / (sigma * sigma)));
    };
    const auto total = team.sum(count, bell);
    team.each(count, [&](auto c) { c.store(team.row(taps), bell(c) / total); });
  }
};

/// y[t] = Σ taps[h, n]·x[t − direction·n], with zeros outside t's document. Direction −1 is the backward of
/// direction 1.
struct Convolve {
  Rows x, y;
  WideRows taps;
  Index count, length, width, direction;
  Rows y_rest;        // optional: what the rounding of y lost
  IntRows documents;  // optional

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const auto* tap = team.row(taps, {0, at.h});
    const auto* now = team.row(x, at);
    auto* out = team.row(y, at);
    const Document own =
        documents ? documents_of(documents, at.b)[at.t] : Document{0, static_cast<std::int32_t>(length)};
    const Index reach = lesser(count, direction > 0 ? at.t + 1 - own.begin : own.end - at.t);
    const Index back = direction * x.t_stride;
    team.each(width, [&](auto c) {
      typename Team::N total = 0;
      for (Index n = 0; n < reach; ++n) total += c.load(now - n * back) * tap[n];
      c.store(out, total);
      if (y_rest) c.store(team.row(y_rest, at), total - c.load(out));
    });
  }
};

/// d_taps[b, h, n] = Σ dy[t]·x[t − n], within documents. A team takes one lag n.
struct TapGradients {
  Rows x, dy;
  IntRows documents;  // optional
  WideRows d_taps;    // [B, H, count, 1]
  Index length, width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Document* own = documents_of(documents, at.b);
    const auto total = team.sum(width, [&](auto c) {
      typename Team::N products = 0;
      for (Index t = at.t; t < length; ++t) {
        if (own != nullptr && t - at.t < own[t].begin) continue;
        products += c.load(team.row(dy, {at.b, at.h, t})) * c.load(team.row(x, {at.b, at.h, t - at.t}));
      }
      return products;
    });
    if (team.leads()) *team.row(d_taps, at) = total;
  }
};

/// Row b is the inverse real Fourier transform of bin b alone: cos(2π·b·n/T)/T, doubled for a bin that also
/// stands for its mirror image. The angle is reduced in integers, so that long windows lose no digits.
struct CosineBasis {
  WideRows basis;
  Index length;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const double over_length = 1 / static_cast<double>(length);
    const double height = 2 * at.t % length == 0 ? over_length : 2 * over_length;
    team.each_index(length, [&](Index n) {
      const double angle = 6.283185307179586 * over_length * static_cast<double>(at.t * n % length);
      team.row(basis, at)[n] = static_cast<typename Team::Real>(height * cos(angle));
    });
  }
};

}  // namespace tacet::kernels
