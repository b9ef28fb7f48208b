#include "ops/closure.h"

#include "engine/check.h"
#include "ops/elementwise.h"
#include "ops/norm.h"
#include "ops/reduce.h"

namespace tacet {

Tensor presence(const Tensor& h, double floor) {
  require(floor > 0, "presence: the floor must be above 0, not {}", floor);
  const Tensor energy = dot(h, h), p = detach(energy) / (floor + detach(energy));
  // The quotient rule would subtract two nearly equal numbers wherever p is near 1, which is everywhere.
  return record(p, {energy}, [energy, floor](const Tensor& dp) {
    return Gradients{dp * (floor / (floor + energy)) / (floor + energy)};
  });
}

Tensor o_inject(const Tensor& h, const Tensor& added, double floor) { return h + presence(h, floor) * added; }

Tensor o_norm(const Tensor& h, const Tensor& gain, const Tensor& bias, double floor) {
  return presence(h, floor) * layer_norm(h, gain, bias);
}

Tensor o_feed_forward(const Tensor& r, const std::function<Tensor(const Tensor&)>& sublayer, double floor) {
  return o_inject(r, sublayer(r), floor);
}

Tensor o_standardize(const Tensor& h, double floor) {
  const Tensor p = presence(h, floor), fraction = p / maximum(sum(p, -2), 1e-12);
  const Tensor centred = h - sum(fraction * h, -2);
  return p * centred / sqrt(sum(fraction * square(centred), -2) + 1e-5);
}

}  // namespace tacet
