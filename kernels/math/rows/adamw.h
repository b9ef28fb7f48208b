// AdamW over flat buffers. Whatever changes from step to step is read from the device, so that a captured
// step can be replayed as it is.
#pragma once

#include "kernels/math/rows.h"

namespace tacet::kernels {

/// Linear warm-up, then half a cosine from `peak` down to `last`. Or warm-up, stable, decay: `peak` until the
/// last 60% of the steps, and then a straight line to 0.
struct RateSchedule {
  double peak, last;
  Index warm_up, steps;
  bool is_wsd;

  TACET_INLINE double at(Index step) const { return is_wsd ? wsd_at(step) : cosine_at(step); }

  TACET_INLINE double wsd_at(Index step) const {
    const double rising = static_cast<double>(step + 1) / static_cast<double>(greater(warm_up, 1));
    const double falling = static_cast<double>(steps - step) / (0.6 * static_cast<double>(greater(steps, 1)));
    return peak * saturate(min(rising, falling));
  }

  TACET_INLINE double cosine_at(Index step) const {
    if (step < warm_up) return peak * static_cast<double>(step + 1) / static_cast<double>(warm_up);
    const double done =
        static_cast<double>(step - warm_up) / static_cast<double>(greater(steps - warm_up, 1));
    return last + (peak - last) * 0.5 * (1 + cos(3.141592653589793 * min(done, 1)));
  }
};

/// The numbers that all elements share in one step.
enum AdamFactor { adam_norm, adam_clip, adam_rate, adam_first, adam_second, adam_factors };

/// One team: finishes the gradient's norm, works out the step's factors, and advances the clock.
struct AdamPlan {
  WideRows squares, factors;  // partial sums of g²;  [adam_factors]
  IntRows clock;
  Index parts;
  RateSchedule schedule;
  double beta1, beta2, clip;

  template <class Team>
  TACET_INLINE void operator()(Team team, At) const {
    using Real = typename Team::Real;
    const Real norm = sqrt(team.sum(parts, [&](auto c) { return c.load(team.row(squares)); }));
    if (!team.leads()) return;
    const std::int32_t step = (*team.row(clock))++;
    Real* out = team.row(factors);
    out[adam_norm] = norm;
    out[adam_clip] = clip > 0 ? min(Real(clip) / (norm + Real(1e-6)), 1) : 1;
    out[adam_rate] = Real(schedule.at(step));
    out[adam_first] = Real(1 / (1 - pow(beta1, step + 1.0)));
    out[adam_second] = Real(1 / (1 - pow(beta2, step + 1.0)));
  }
};

/// Updates one part of the flat buffers. The first `decayed` elements get weight decay.
/// A gradient that is not finite changes nothing, so the last good weights survive it.
struct AdamUpdate {
  WideRows weights, gradients, first, second, factors;
  Index size, decayed;
  double beta1, beta2, decay, epsilon;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    using N = typename Team::N;
    const Real* shared = team.row(factors);
    if (!(shared[adam_norm] < Real(HUGE_VAL))) return;
    const Index begin = at.part * part_width;
    const N clip = shared[adam_clip], rate = shared[adam_rate];
    const N unbias1 = shared[adam_first], unbias2 = shared[adam_second];
    const N take1 = Real(1 - beta1);
    const N take2 = Real(1 - beta2);
    const N shrink = 1 - rate * Real(decay);
    const N floor = Real(epsilon);
    const N decay_end = Real(decayed - begin);
    Real *w = team.row(weights) + begin, *m = team.row(first) + begin, *v = team.row(second) + begin;
    const Real* gradient = team.row(gradients) + begin;
    team.each(lesser(part_width, size - begin), [&](auto c) {
      const N g = c.load(gradient) * clip;
      const N mean = c.load(m) + take1 * (g - c.load(m)), power = c.load(v) + take2 * (g * g - c.load(v));
      const N kept = c.load(w) * select(c.index() < decay_end, shrink, N(1));
      c.store(m, mean);
      c.store(v, power);
      c.store(w, kept - rate * mean * unbias1 / (sqrt(power * unbias2) + floor));
    });
  }
};

}  // namespace tacet::kernels
