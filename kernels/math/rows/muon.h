// Muon's steps between its matrix products; nn/optim/muon.h has the method. A row is one whole matrix, cut
// into parts. As in AdamW, a gradient that is not finite changes nothing.
#pragma once

#include "kernels/math/rows/adamw.h"

namespace tacet::kernels {

/// Nesterov's momentum:   velocity += (1 − μ)·(g − velocity),   direction = g + μ·(velocity − g)
struct MuonMomentum {
  WideRows gradients, velocity, direction, factors;
  Index size;
  double momentum;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    using N = typename Team::N;
    const Real* shared = team.row(factors);
    const bool is_finite = shared[adam_norm] < Real(HUGE_VAL);
    const N clip = shared[adam_clip];
    const Index begin = at.part * part_width;
    const Real* gradient = team.row(gradients, at) + begin;
    Real* kept = team.row(velocity, at) + begin;
    Real* out = team.row(direction, at) + begin;
    team.each(lesser(part_width, size - begin), [&](auto c) {
      const N g = is_finite ? c.load(gradient) * clip : c.load(kept);
      const N v = c.load(kept) + Real(1 - momentum) * (g - c.load(kept));
      c.store(kept, v);
      c.store(out, g + Real(momentum) * (v - g));
    });
  }
};

/// out = a·I + b·G + c·G², a row of the square matrices at a time.
struct NewtonSchulzFactor {
  Rows gram, squared, out;
  Index width;
  double a, b, c;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    using N = typename Team::N;
    const auto* g = team.row(gram, at);
    const auto* g2 = team.row(squared, at);
    auto* result = team.row(out, at);
    team.each(width, [&](auto columns) {
      const N diagonal = select(columns.index() == N(Real(at.t)), N(Real(a)), N(0));
      columns.store(result, diagonal + Real(b) * columns.load(g) + Real(c) * columns.load(g2));
    });
  }
};

/// weights = (1 − rate·decay)·weights − rate·scale·direction
struct MuonUpdate {
  WideRows weights, factors;
  Rows direction;
  Index size;
  double decay, scale;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    const Real* shared = team.row(factors);
    if (!(shared[adam_norm] < Real(HUGE_VAL))) return;
    const Real shrink = 1 - shared[adam_rate] * Real(decay);
    const Real stride = shared[adam_rate] * Real(scale);
    const Index begin = at.part * part_width;
    Real* w = team.row(weights, at) + begin;
    const auto* d = team.row(direction, at) + begin;
    team.each(lesser(part_width, size - begin),
              [&](auto c) { c.store(w, shrink * c.load(w) - stride * c.load(d)); });
  }
};

}  // namespace tacet::kernels
