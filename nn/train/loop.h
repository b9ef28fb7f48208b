// Internal: the one training loop. Language models and tasks each give it their steps, reports and saves.
#pragma once

#include <exception>
#include <functional>
#include <optional>

#include "nn/train/recipe.h"

namespace tacet::internal {

/// What the loop carries from step to step, beside the weights and the optimiser.
struct LoopState {
  Index step = 0;       // how many have been taken
  double loss_sum = 0;  // of the steps since the last report
  Index loss_count = 0;
  std::string metrics;  // a line for each report
  std::string log;      // and for every few steps

  double train_loss() const { return loss_sum / static_cast<double>(loss_count); }
};

struct Loop {
  Index steps = 0;
  std::optional<Index> stop_after;
  Index report_every = 1;  // and after the last step
  Index save_every = 1;    // and whenever it stops

  bool uses_formulas = false;  // a step that fails is then taken again, to find the line at fault

  /// Takes the step of this number with `optimiser`, and returns its loss on the device.
  std::function<Tensor(Index step)> take_step;
  /// Returns a line for the metrics. It may throw Interrupted; a resumed loop then starts with that report.
  std::function<std::string()> report;

  // These may be left empty.
  std::function<std::string(double loss, double gradient_norm)> log;  // returns a line about the last step
  std::function<void()> save;
  std::function<void(double loss, double ms_per_step)> after_steps;
  std::function<bool()> interrupted;  // asked between steps; if it is true on any rank, all save and stop

  /// With the recipe's numbers, and as yet no functions.
  static Loop of(const Recipe& recipe, std::optional<Index> stop_after);
};

struct LoopResult {
  bool interrupted = false;
  double ms_per_step = 0;  // of this call's steps, once it has warmed up; 0 if it took none
};

/// Cuts a long report short.
struct Interrupted : std::exception {};

/// A loss can run away and still be finite. No model starts near this limit.
inline bool has_run_away(double loss) { return loss > 1e4; }

/// Goes on from `state`. Throws Diverged if a loss or a gradient is not finite, or if the mean loss of the
/// last report has run away.
LoopResult run_loop(const Loop& loop, const Optimiser& optimiser, LoopState& state);

}  // namespace tacet::internal
