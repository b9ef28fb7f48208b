#include "ops/attention/core/rotate.h"

#include <cmath>
#include <numbers>

#include "kernels/math/rows/rotate.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// x·conj(w), in the wide type.
Tensor correlate(const Tensor& x, const Tensor& w) {
  Tensor product = Tensor::empty(x.shape(), wide(x.dtype()), x.device());
  launch_rows(x, kernels::Correlate{rows(x), rows(w), rows(product), x.size(3)});
  return product;
}

kernels::RopeSpeeds rope_speeds(const Variant& variant) {
  const RopeScaling& scaling = variant.rope_scaling();
  const double one_turn = 2 * std::numbers::pi / static_cast<double>(scaling.original_length);
  return {.log_theta = std::log(variant.number("theta")),
          .factor = scaling.factor,
          .low_speed = scaling.low_frequency_factor * one_turn,
          .high_speed = scaling.high_frequency_factor * one_turn};
}

}  // namespace

Tensor rotation_table(const AttentionCall& call, const Tensor& speed, Index width) {
  const Index first = call.first_place(), count = call.k.size(2);
  const Shape shape{call.time ? call.time.size(0) : 1, speed ? speed.size(0) : 1, count, width};
  const Tensor rotations = Tensor::empty(shape, wide(call.q.dtype()), call.q.device());
  kernels::Grid grid = grid_of(rotations);
  grid.work *= 64;  // sines in double are slow
  const kernels::RopeSpeeds rope = speed ? kernels::RopeSpeeds() : rope_speeds(call.variant);
  launch(rotations.device(), rotations.dtype(), grid,
         kernels::RotationTable{rows(call.time), rows(speed), rows(rotations), first, width, rope});

  // d e^(iθ) = i·e^(iθ)·dθ, so the angle's gradient is the imaginary part of upstream·conj(e^(iθ)).
  return record(
      rotations, {speed},
      [rotations, first, count, stamps = call.time, wanted = speed.shape()](const Tensor& upstream) {
        const Tensor both = correlate(with_packed_rows(upstream), rotations);
        const Tensor d_angle =
            both.strided(both.shape().with(3, both.size(3) / 2), both.strides().with(3, 2), 1);
        const Tensor time =
            stamps ? slice(stamps, 3, 0, 1)
                   : unsqueeze(Tensor::arange(first, count, rotations.dtype(), rotations.device()), 1);
        return Gradients{sum_to(d_angle * time, wanted)};
      });
}

Tensor rotate(const Tensor& x, const Tensor& rotations, int sign) {
  const Tensor y = empty_heads(x.shape(), x);
  const auto apply = [rotations](const Tensor& from, const Tensor& to, int way) {
    launch_rows(from, kernels::Rotate{rows(from), rows(to), rows(rotations), from.size(3), way});
  };
  apply(x, y, sign);
  return record(y, {x, rotations}, [x, rotations, sign, apply](const Tensor& upstream) {
    const Tensor dy = with_packed_rows(upstream), dx = gradient_like(x);
    apply(dy, dx, -sign);
    if (!is_tracked(rotations)) return Gradients{dx, {}};
    return Gradients{dx, sum_to(sign > 0 ? correlate(dy, x) : correlate(x, dy), rotations.shape())};
  });
}

}  // namespace tacet::internal
