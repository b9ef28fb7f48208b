#include "nn/optim/optimiser.h"

#include <algorithm>
#include <cmath>

#include "engine/launch.h"
#include "engine/map.h"
#include "kernels/math/rows/adamw.h"
#include "kernels/math/rows/reduce.h"
#include "nn/optim/state.h"
#include "nn/optim/training_families.h"

namespace tacet {
namespace {

kernels::RateSchedule schedule_of(const AdamWConfig& config) {
  return {config.rate, config.last_rate, config.warm_up, config.steps, config.schedule == Schedule::wsd};
}

}  // namespace

Diverged::Diverged(Index at, const std::string& what, const std::string& blame)
    : Diverged(fmt::format("training diverged at step {}: the {} is not finite{}", at, what,
                           blame.empty() ? "; try a lower learning rate" : blame),
               at) {}

Optimiser::Optimiser(const Parameters& parameters, const AdamWConfig& config)
    : state_(new internal::OptimiserState{parameters, config}) {
  const Tensor& weights = parameters.flat();
  require(static_cast<bool>(weights), "optimiser: call Parameters::initialise first");
  if (config.last_rate == AdamWConfig::automatic) state_->config.last_rate = std::min(config.rate / 10, 1e-4);
  require(config.rate >= 0 && state_->config.last_rate >= 0 && config.decay >= 0 && config.clip >= 0,
          "optimiser: rates, decay and clip cannot be negative");
  require(config.beta1 >= 0 && config.beta1 < 1 && config.beta2 >= 0 && config.beta2 < 1,
          "optimiser: the betas must be at least 0 and below 1");
  internal::require_right_optimisers(weights.device());
  state_->first = Tensor::zeros_like(weights);
  state_->second = Tensor::zeros_like(weights);
  state_->clock = Tensor::zeros({1}, DType::i32, weights.device());
  state_->factors = Tensor::zeros({kernels::adam_factors}, weights.dtype(), weights.device());
  state_->norm_sum = Tensor::zeros({}, weights.dtype(), weights.device());
}

Optimiser::~Optimiser() = default;

void Optimiser::step() {
  step(state_->parameters.flat_gradient());
  watch_for_divergence();
}

/// It does not wait for the GPU: there it adds the norm to a sum, which is read when the host next waits.
void Optimiser::watch_for_divergence() const {
  const Tensor norm = gradient_norm_on_device();
  const Tensor& norm_sum = state_->norm_sum;
  const Tensor& clock = state_->clock;
  if (norm.device() == Device::cpu) {
    if (!std::isfinite(norm.item())) throw Diverged(clock.values<Index>()[0], "gradient");
    return;
  }
  internal::map_into(norm_sum, kernels::Op::add, {norm_sum}, {norm});
  internal::current_context().check_after_next_wait(norm_sum.data(), [norm_sum, clock] {
    if (std::isfinite(norm_sum.item())) return;
    norm_sum.fill(0);
    const Index step = clock.values<Index>()[0];
    throw Diverged(
        fmt::format("training diverged by step {}: a gradient is not finite; try a lower learning rate",
                    step),
        step);
  });
}

void Optimiser::mark_written() const {
  for (const Tensor& written : {state_->parameters.flat(), state_->first, state_->second, state_->clock})
    written.mark_written();
}

void Optimiser::step(const Tensor& flat_gradient) {
  using internal::rows;
  const Tensor &weights = state_->parameters.flat(), &g = flat_gradient;
  require(g.shape() == weights.shape() && g.dtype() == weights.dtype() && g.device() == weights.device(),
          "optimiser: the gradient is not laid out like the parameters");
  mark_written();
  const Index piece = 8192;
  const Tensor squares = Tensor::empty({kernels::ceil_div(g.count(), piece)}, g.dtype(), g.device());
  internal::launch(g.device(), g.dtype(), {1, 1, 1, squares.count(), piece},
                   kernels::RowSum{rows(g), rows(g), rows(squares), g.count(), piece});
  internal::launch_rows(squares, kernels::AdamPlan{.squares = rows(squares),
                                                   .factors = rows(state_->factors),
                                                   .clock = rows(state_->clock),
                                                   .parts = squares.count(),
                                                   .schedule = schedule_of(state_->config),
                                                   .beta1 = state_->config.beta1,
                                                   .beta2 = state_->config.beta2,
                                                   .clip = state_->config.clip});
  update(*state_, flat_gradient);
  state_->parameters.clear_gradients();
}

const Tensor& Optimiser::clock() const { return state_->clock; }

double Optimiser::gradient_norm() const { return gradient_norm_on_device().item(); }

Tensor Optimiser::gradient_norm_on_device() const {
  return state_->factors.strided({}, {}, kernels::adam_norm);
}

double Optimiser::rate_at(Index step) const { return schedule_of(state_->config).at(step); }

std::map<std::string, Tensor> Optimiser::state() const {
  return {{"first", state_->first}, {"second", state_->second}, {"clock", state_->clock}};
}

}  // namespace tacet
