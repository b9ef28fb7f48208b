#include "nn/train/step.h"

#include <algorithm>

#include "engine/check.h"
#include "nn/layers/rounded_weights.h"
#include "nn/optim/training_families.h"
#include "ops/elementwise.h"
#include "ops/formula/blame.h"
#include "ops/view.h"

namespace tacet::internal {

TrainingStep::TrainingStep(const Parameters& parameters, Loss loss, Optimiser& optimiser, StepConfig config)
    : parameters_(parameters),
      loss_of_(std::move(loss)),
      optimiser_(optimiser),
      config_(std::move(config)),
      loss_(Tensor::zeros({}, parameters.flat().dtype(), parameters.flat().device())) {
  require(config_.accumulate >= 1, "Trainer: accumulate must be 1 or more, not {}", config_.accumulate);
  require_right_graphs(loss_.device(), config_.dtype);
}

/// This is what a graph holds.
void TrainingStep::work() {
  const Index size = inputs_.batch.begin()->second.size(0) / config_.accumulate;
  const RoundedWeights rounded(parameters_, config_.dtype);
  parameters_.clear_gradients();
  for (Index piece = 0; piece < config_.accumulate; ++piece) {
    StepInputs inputs = inputs_;
    inputs.first_sequence = config_.first_sequence + piece * size;
    for (auto& [name, x] : inputs.batch) x = slice(x, 0, piece * size, size);
    Tensor loss = loss_of_(inputs);
    if (config_.accumulate > 1) loss = loss / static_cast<double>(config_.accumulate);
    backward(loss);
    loss_.assign(piece == 0 ? loss : loss_ + detach(loss));
  }
  gradient_ = parameters_.flat_gradient();
  parameters_.clear_gradients();  // a graph must leave none of its memory in use
  if (!config_.average) optimiser_.step(gradient_);
}

const Tensor& TrainingStep::operator()(Index step, const NamedTensors& batch) {
  const Index sequences = batch.begin()->second.size(0);
  require(sequences % config_.accumulate == 0,
          "a batch of {} does not divide into {} parts; change the batch or accumulate", sequences,
          config_.accumulate);
  const Index schedules = parameters_.follow_schedules(step);
  if (!fits_graph(batch) || schedules != schedules_in_graph_) {
    schedules_in_graph_ = schedules;
    const Device device = loss_.device();
    graph_.emplace(device, [this] { work(); });
    inputs_ = {};
    for (const auto& [name, x] : batch) inputs_.batch[name] = Tensor::empty(x.shape(), x.dtype(), device);
  }
  for (const auto& [name, x] : batch) inputs_.batch.at(name).assign(x);
  inputs_.step = step;

  if (!formula::Blame::is_active()) {
    (*graph_)();
    optimiser_.mark_written();
    loss_.mark_written();
  } else {
    work();
  }
  if (config_.average) {  // processes may talk through the host, which a graph cannot hold
    config_.average(gradient_);
    config_.average(loss_);
    optimiser_.step(gradient_);
  }
  return loss_;
}

bool TrainingStep::fits_graph(const NamedTensors& batch) const {
  const auto alike = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.shape() == b.second.shape() && a.second.dtype() == b.second.dtype();
  };
  return graph_ && std::equal(batch.begin(), batch.end(), inputs_.batch.begin(), inputs_.batch.end(), alike);
}

}  // namespace tacet::internal
