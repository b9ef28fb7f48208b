// Internal: one training step of any model: forward, backward and update.
//
// The GPU wants the same kernels on the same memory every time, so that a step can be captured once and then
// replayed. So whatever changes from step to step is copied into tensors that stay put.
#pragma once

#include <optional>

#include "engine/graph.h"
#include "nn/layers/parameters.h"
#include "nn/optim/optimiser.h"

namespace tacet::internal {

using NamedTensors = std::map<std::string, Tensor>;

/// All that a loss may depend on, beside the weights.
struct StepInputs {
  NamedTensors batch;  // on the device. The first axis of each counts sequences.
  Index step = 0;      // counted from 0. It must be no kernel's argument: use a ScheduledNumber for that.
  Index first_sequence = 0;  // where this batch starts within the whole batch
};

/// The mean loss of a batch. It must obey the rules of a Graph.
using Loss = std::function<Tensor(const StepInputs&)>;

struct StepConfig {
  DType dtype = DType::f32;  // of the activations

  // As in TrainerConfig.
  Index accumulate = 1;
  Index first_sequence = 0;
  std::function<void(const Tensor&)> average;
};

class TrainingStep {
 public:
  /// The parameters and the optimiser must outlive it.
  TrainingStep(const Parameters& parameters, Loss loss, Optimiser& optimiser, StepConfig config);
  TrainingStep(const TrainingStep&) = delete;
  TrainingStep& operator=(const TrainingStep&) = delete;

  /// Returns the batch's loss, on the device, until the next step overwrites it.
  /// A batch of new shapes is captured anew, and so is the first step after a scheduled number has stopped
  /// changing.
  const Tensor& operator()(Index step, const NamedTensors& batch);

  const Optimiser& optimiser() const { return optimiser_; }

 private:
  void work();
  bool fits_graph(const NamedTensors& batch) const;

  const Parameters& parameters_;
  Loss loss_of_;
  Optimiser& optimiser_;
  StepConfig config_;

  StepInputs inputs_;
  Tensor loss_, gradient_;
  std::optional<Graph> graph_;
  Index schedules_in_graph_ = 0;
};

}  // namespace tacet::internal
