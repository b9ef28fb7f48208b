// Internal: everything that a training carries from step to step, and its place in a run's folder.
#pragma once

#include "nn/data/corpus.h"
#include "nn/runs/run_config.h"
#include "nn/runs/run_folder.h"
#include "nn/runs/weights.h"
#include "nn/train/loop.h"

namespace tacet::internal {

/// Writes the metrics, and what resuming needs beside the weights. `more_metrics` are not resumed.
void save_progress(const std::string& draft, const LoopState& state, const Optimiser& optimiser,
                   const std::string& more_metrics = "");
/// Puts that back into the optimiser. It must be of a step up to `steps`, and of `weights_step` if that is
/// known.
LoopState restore_progress(const std::string& folder, const Optimiser& optimiser, Index steps,
                           std::optional<Index> weights_step, std::string_view advice);

/// Of a language model, beside the weights and the optimiser.
struct TrainingRecord : LoopState {
  Snapshot best;
};

/// A validation that happened only because the run halted there. It is saved, and a resumed run forgets it,
/// so that its files end as an unbroken run's do.
struct Halt {
  std::optional<double> valid_loss;
  std::string metrics;
};

class Checkpoints {
 public:
  /// All must outlive this object.
  Checkpoints(const RunConfig& config, Transformer& model, const Optimiser& optimiser, TrainingRecord& record)
      : config_(config), model_(model), optimiser_(optimiser), record_(record) {}

  /// Makes a new run, in place of any that was there.
  void start(const RunFolder& folder, const Corpus& corpus);
  void save(const RunFolder& folder, const Halt& halt = {});
  /// Puts the last save back into the model, the optimiser and the record.
  void restore(const std::string& folder);

  Index saved_step() const { return saved_step_; }

 private:
  void write_state(const std::string& draft, const Halt& halt) const;

  const RunConfig& config_;
  Transformer& model_;
  const Optimiser& optimiser_;
  TrainingRecord& record_;
  Index saved_step_ = 0;
  std::optional<Index> saved_best_step_;
};

}  // namespace tacet::internal
