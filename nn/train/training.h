// A language model on the training loop: its batches, its validation, and its saves.
#pragma once

#include "nn/data/batches.h"
#include "nn/runs/checkpoint.h"
#include "nn/train/evaluate.h"
#include "nn/train/trainer.h"

namespace tacet {

struct Validation {
  Index step = 0;
  double loss = 0;
  std::optional<double> hidden_future_loss;  // only if a next-token model reads the future
  std::vector<Index> dead_layers;
};

/// Each may be left empty.
struct TrainingHooks {
  std::function<void(Index step, double loss, double tokens_per_s)> after_steps;
  std::function<void(const Validation&)> after_validation;
  /// Asked between steps, and during validation. If it is true on any rank, all save and stop.
  std::function<bool()> interrupted;
  bool validates_start = false;  // before the first step, as is worth it for weights that were trained before
};

struct TrainingResult {
  Index steps = 0;
  double ms_per_step = 0, tokens_per_s = 0;  // of this call's steps alone
  bool interrupted = false;                  // then what follows is not measured
  std::optional<double> start_loss;
  Validation last;
  double best_valid_loss = 0;
  std::optional<double> test_loss, test_hidden_future_loss;  // with the best weights
};

/// Under a launcher every rank makes one alike, and takes its own slice of each batch.
class Training {
 public:
  /// Throws if the recipe does not fit the text or the memory. Else the model has its start values.
  Training(internal::RunConfig config, Corpus corpus, Device device);

  const Transformer& model() const { return *model_; }
  /// Continues from a run's last save.
  void restore(const std::string& folder);
  /// Writes the first save of a new run.
  void start_run(const internal::RunFolder& folder);

  /// Trains up to step `stop_after`, or to the recipe's last, and saves into `folder` unless it is null. If
  /// the training diverges, it marks the run, keeps its last save, and throws Diverged.
  TrainingResult run(const internal::RunFolder* folder, std::optional<Index> stop_after = {},
                     TrainingHooks hooks = {});

 private:
  TrainingResult train(std::optional<Index> stop_after);
  EvaluationOptions interruptible() const;
  Validation validate();
  std::string metrics_line(const Validation& validation) const;
  std::string log_line(double loss, double gradient_norm) const;
  void keep_if_best(const Validation& validation);
  void save_if_healthy();
  void test(TrainingResult& result);

  internal::RunConfig config_;
  const Recipe& recipe_ = config_.recipe;
  Corpus corpus_;
  std::unique_ptr<Transformer> model_;
  Batches batches_;
  Trainer trainer_;
  internal::TrainingRecord record_;
  internal::Checkpoints checkpoints_;

  const internal::RunFolder* folder_ = nullptr;
  TrainingHooks hooks_;
};

}  // namespace tacet
