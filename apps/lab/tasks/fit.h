// What all tasks share: their place on the training loop, and the files that they leave.
#pragma once

#include "apps/lab/tasks/task.h"
#include "nn/layers/layers.h"
#include "nn/optim/adamw.h"
#include "nn/train/step.h"

namespace tacet::apps {

using internal::NamedTensors;
using internal::StepInputs;

/// AdamW with β = (0.9, 0.999) at the request's rate throughout, without clipping.
AdamWConfig steady_adam(const TaskRequest& request, double decay);

/// Of a task that trains a whole transformer.
std::optional<ModelConfig> task_model(const TaskRequest& request);
/// One, or one for each layer.
std::vector<Variant> task_variants(const TaskRequest& request);

/// Minimises `loss` on batches that `draw` makes on the CPU, from the stream that it is given. The streams
/// depend on the seed and the step alone, so every variant sees the same data. On the GPU a step is one
/// graph. Returns `train_loss` (of the last few batches), `steps`, `finished`, `parameters`, `ms_per_step`,
/// `peak_mib` and `device`. A model that has not finished is not tested.
Json fit_task(const TaskRequest& request, const Parameters& parameters, const AdamWConfig& optimiser,
              const std::function<NamedTensors(Random&, Index step)>& draw, const internal::Loss& loss);
Json fit_task(const TaskRequest& request, const Parameters& parameters, Optimiser& optimiser,
              const std::function<NamedTensors(Random&, Index step)>& draw, const internal::Loss& loss);

/// A batch for the trained model, at the step after training's last.
StepInputs test_inputs(const TaskRequest& request, const NamedTensors& batch);

/// Writes a file into the request's folder, if it has one.
void save_task_file(const TaskRequest& request, const std::string& name, const std::string& text);

// One for each line of the table in task.cpp. Each file is named after its task.
Json run_recall(const TaskRequest& request);
Json run_decoy(const TaskRequest& request);
Json run_abstain(const TaskRequest& request);
Json run_track(const TaskRequest& request);
Json run_mqar(const TaskRequest& request);
void check_mqar(const TaskRequest& request);
ModelConfig recall_transformer(const TaskRequest& request);

}  // namespace tacet::apps
