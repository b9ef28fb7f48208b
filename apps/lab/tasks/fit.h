// What all tasks share: their place on the training loop.
#pragma once

#include <nlohmann/json.hpp>

#include "apps/lab/tasks/task.h"
#include "apps/report/figure.h"
#include "nn/layers/layers.h"
#include "nn/train/step.h"

namespace tacet::apps {

using internal::NamedTensors;
using internal::RunConfig;
using internal::StepInputs;

/// For a task whose model is a single attention layer, with no positions and no MLP. It is trained by AdamW
/// with β = (0.9, 0.999), at a steady rate and without clipping.
Recipe one_layer_recipe(ModelConfig sizes, Index steps, Index batch, double rate, double decay);

/// Metrics that several tasks report.
inline Metric accuracy_metric() {
  return share_metric("accuracy",
                      "the share of fresh test questions that each run's last weights answer right");
}
inline Metric hallucination_metric() {
  return {.name = "hallucination",
          .better = Metric::Better::lower,
          .scale = Metric::Scale::share,
          .has_own_table = true};
}

struct TestResult {
  Json metrics;
  std::optional<Figure> figure;
};

struct Problem {
  /// Makes a batch on the CPU. The stream depends on the seed and the step alone, so every variant sees the
  /// same data.
  std::function<NamedTensors(Random&, Index step)> draw;
  internal::Loss loss;
  std::function<TestResult()> test;
};

/// Minimises the loss, and tests the model if it has finished. Returns the test's metrics, and `train_loss`
/// (of the last few batches), `resolved`, `steps`, `finished`, `parameters`, `ms_per_step`, `peak_mib` and
/// `device`. Without an optimiser, it uses the recipe's AdamW.
Json fit_task(const TaskRun& run, const Parameters& parameters, const Problem& problem,
              std::unique_ptr<Optimiser> optimiser = {});

/// A batch for the trained model, at the step after training's last.
StepInputs test_inputs(const RunConfig& config, const NamedTensors& batch);

}  // namespace tacet::apps
