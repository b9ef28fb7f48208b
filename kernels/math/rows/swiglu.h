// SwiGLU (Shazeer, arXiv 2002.05202). A packed row holds `width` gates, and then as many values.
#pragma once

#include "kernels/math/rows.h"

namespace tacet::kernels {

/// y = gate·logistic(gate)·value
struct SwiGlu {
  Rows packed, y;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const auto* in = team.row(packed, at);
    auto* out = team.row(y, at);
    team.each(width, [&](auto c) {
      const auto gate = c.load(in);
      c.store(out, gate * logistic(gate) * c.load(in + width));
    });
  }
};

/// With s = logistic(gate):   d_gate = dy·value·s·(1 + gate·(1 − s)),   d_value = dy·gate·s
struct SwiGluBackward {
  Rows packed, dy, d_packed;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const auto* in = team.row(packed, at);
    const auto* upstream = team.row(dy, at);
    auto* out = team.row(d_packed, at);
    team.each(width, [&](auto c) {
      const auto gate = c.load(in);
      const auto value = c.load(in + width);
      const auto s = logistic(gate);
      const auto scaled = c.load(upstream) * s;
      c.store(out, scaled * value * (1 + gate * (1 - s)));
      c.store(out + width, scaled * gate);
    });
  }
};

}  // namespace tacet::kernels
