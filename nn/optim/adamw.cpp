#include "nn/optim/adamw.h"

#include <algorithm>

#include "engine/launch.h"
#include "kernels/math/rows/adamw.h"
#include "kernels/math/rows/reduce.h"

namespace tacet {
namespace {

kernels::RateSchedule schedule_of(const AdamWConfig& config) {
  return {config.rate, config.last_rate, config.warm_up, config.steps, config.schedule == Schedule::wsd};
}

}  // namespace

AdamW::AdamW(const Parameters& parameters, const AdamWConfig& config)
    : parameters_(parameters), config_(config) {
  const Tensor& weights = parameters.flat();
  require(static_cast<bool>(weights), "AdamW: call Parameters::initialise first");
  if (config.last_rate == AdamWConfig::automatic) config_.last_rate = std::min(config.rate / 10, 1e-4);
  require(config.rate >= 0 && config_.last_rate >= 0 && config.decay >= 0 && config.clip >= 0,
          "AdamW: rates, decay and clip cannot be negative");
  require(config.beta1 >= 0 && config.beta1 < 1 && config.beta2 >= 0 && config.beta2 < 1,
          "AdamW: the betas must be at least 0 and below 1");
  first_ = Tensor::zeros_like(weights);
  second_ = Tensor::zeros_like(weights);
  clock_ = Tensor::zeros({1}, DType::i32, weights.device());
  factors_ = Tensor::zeros({kernels::adam_factors}, weights.dtype(), weights.device());
  norm_sum_ = Tensor::zeros({}, weights.dtype(), weights.device());
}

void AdamW::step() {
  step(parameters_.flat_gradient());
  watch_for_divergence();
}

void AdamW::watch_for_divergence() const {
  internal::watch_gradient_norm(gradient_norm_on_device(), norm_sum_, clock_);
}

void AdamW::mark_written() const {
  for (const Tensor* written : {&parameters_.flat(), &first_, &second_, &clock_}) written->mark_written();
}

void AdamW::step(const Tensor& flat_gradient) {
  plan(flat_gradient);
  update(flat_gradient, 0, flat_gradient.count());
  parameters_.clear_gradients();
}

void AdamW::plan(const Tensor& flat_gradient) {
  using internal::rows;
  const Tensor &weights = parameters_.flat(), &g = flat_gradient;
  require(g.shape() == weights.shape() && g.dtype() == weights.dtype() && g.device() == weights.device(),
          "AdamW: the gradient is not laid out like the parameters");
  mark_written();
  const Index piece = 8192;
  const Tensor squares = Tensor::empty({kernels::ceil_div(g.count(), piece)}, g.dtype(), g.device());
  internal::launch(g.device(), g.dtype(), {1, 1, 1, squares.count(), piece},
                   kernels::RowSum{rows(g), rows(g), rows(squares), g.count(), piece});
  internal::launch_rows(squares, kernels::AdamPlan{.squares = rows(squares),
                                                   .factors = rows(factors_),
                                                   .clock = rows(clock_),
                                                   .parts = squares.count(),
                                                   .schedule = schedule_of(config_),
                                                   .beta1 = config_.beta1,
                                                   .beta2 = config_.beta2,
                                                   .clip = config_.clip});
}

void AdamW::update(const Tensor& flat_gradient, Index begin, Index end) {
  const Index size = end - begin;
  const auto part = [&](const Tensor& flat) { return internal::rows(flat.strided({size}, {1}, begin)); };
  const kernels::Grid grid{1, 1, 1, kernels::ceil_div(size, kernels::part_width), kernels::part_width};
  internal::launch(flat_gradient.device(), flat_gradient.dtype(), grid,
                   kernels::AdamUpdate{.weights = part(parameters_.flat()),
                                       .gradients = part(flat_gradient),
                                       .first = part(first_),
                                       .second = part(second_),
                                       .factors = internal::rows(factors_),
                                       .size = size,
                                       .decayed = parameters_.decaying() - begin,
                                       .beta1 = config_.beta1,
                                       .beta2 = config_.beta2,
                                       .decay = config_.decay,
                                       .epsilon = 1e-8});
}

double AdamW::gradient_norm() const { return gradient_norm_on_device().item(); }

Tensor AdamW::gradient_norm_on_device() const { return factors_.strided({}, {}, kernels::adam_norm); }

double AdamW::rate_at(Index step) const { return schedule_of(config_).at(step); }

}  // namespace tacet
