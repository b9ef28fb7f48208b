// Internal: everything that a training carries from step to step, and its place in a run's folder.
#pragma once

#include "nn/data/corpus.h"
#include "nn/runs/run_config.h"
#include "nn/runs/run_folder.h"
#include "nn/runs/weights.h"
#include "nn/train/trainer.h"

namespace tacet::internal {

/// Beside the weights and the optimiser.
struct TrainingRecord {
  double loss_sum = 0;  // of the steps since the last validation
  Index loss_count = 0;
  std::string metrics;  // a line for each validation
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
  Checkpoints(const RunConfig& config, Transformer& model, const AdamW& optimiser, TrainingRecord& record)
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
  const AdamW& optimiser_;
  TrainingRecord& record_;
  Index saved_step_ = 0;
};

}  // namespace tacet::internal
