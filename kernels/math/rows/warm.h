// The option `warm`: p rises in a straight line from 2 to its set value.
#pragma once

#include "kernels/math/rows.h"

namespace tacet::kernels {

TACET_INLINE double warm_power(double p, double step, double warm_steps) {
  return 2 + (p - 2) * step / warm_steps;
}

/// The same from a step that is on the device, so that a captured step follows it.
struct WarmPower {
  IntRows step;
  WideRows power;
  double p, warm_steps;

  template <class Team>
  TACET_INLINE void operator()(Team team, At) const {
    if (team.leads())
      *team.row(power) = static_cast<typename Team::Real>(warm_power(p, *team.row(step), warm_steps));
  }
};

}  // namespace tacet::kernels
