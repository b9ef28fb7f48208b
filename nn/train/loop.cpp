#include "nn/train/loop.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "engine/check.h"
#include "engine/distributed/ranks.h"
#include "ops/formula/blame.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

Index next_multiple(Index after, Index of) { return (after / of + 1) * of; }

/// A few hundred lines in all.
Index log_every(const Loop& loop) { return std::max<Index>(loop.steps / 200, 10); }

/// Losses and norms stay on the device until the last of these steps, so the host waits only once.
/// Returns the last loss.
double take_steps(const Loop& loop, const Optimiser& optimiser, LoopState& state, Index count) {
  const Tensor like = optimiser.gradient_norm_on_device();
  const Tensor kept = Tensor::empty({2 * count}, like.dtype(), like.device());
  for (Index i = 0; i < count; ++i) {
    slice(kept, 0, i, 1).assign(loop.take_step(state.step + i));
    slice(kept, 0, count + i, 1).assign(optimiser.gradient_norm_on_device());
  }
  const std::vector<double> values = kept.values();  // the losses, then the norms
  for (Index i = 0; i < count; ++i) {
    ++state.step;
    if (!std::isfinite(values[i]) || !std::isfinite(values[count + i])) {
      const auto again = [&] { loop.take_step(state.step - 1); };  // a bad step has left the weights alone
      throw Diverged(state.step, std::isfinite(values[i]) ? "gradient" : "loss",
                     loop.uses_formulas ? formula::blame_for(again) : "");
    }
    state.loss_sum += values[i];
    ++state.loss_count;
  }
  if (loop.log && state.step % log_every(loop) == 0) state.log += loop.log(values[count - 1], values.back());
  return values[count - 1];
}

bool owes_report(const Loop& loop, const LoopState& state) {
  return state.loss_count > 0 && (state.step % loop.report_every == 0 || state.step == loop.steps);
}

/// Reports and saves, as far as either is due. Returns whether the loop was interrupted.
bool take_stock(const Loop& loop, LoopState& state, Index end) {
  bool interrupted = false;
  try {
    if (owes_report(loop, state)) {
      if (state.step == loop.steps && has_run_away(state.train_loss())) {
        throw Diverged(
            fmt::format("training diverged by step {}: the loss ended at {:.3g}; try a lower learning rate",
                        state.step, state.train_loss()),
            state.step);
      }
      state.metrics += loop.report();
      state.loss_sum = 0;
      state.loss_count = 0;
    }
    interrupted = any_rank(loop.interrupted && loop.interrupted()) && state.step < loop.steps;
  } catch (const Interrupted&) {
    interrupted = true;
  }
  const bool is_due = state.step % loop.save_every == 0 || state.step == end || interrupted;
  if (is_due && loop.save) loop.save();
  return interrupted;
}

}  // namespace

Loop Loop::of(const Recipe& recipe, std::optional<Index> stop_after) {
  return {.steps = recipe.optimiser.steps,
          .stop_after = stop_after,
          .report_every = recipe.eval_every,
          .save_every = recipe.save_every > 0 ? recipe.save_every : recipe.eval_every,
          .uses_formulas = !with_own_formulas(recipe.model).formulas.empty()};
}

LoopResult run_loop(const Loop& loop, const Optimiser& optimiser, LoopState& state) {
  Index first = state.step;  // of those that are timed
  const Index end = std::min(loop.stop_after.value_or(loop.steps), loop.steps);
  const Index stretch = optimiser.clock().device() == Device::cpu ? 1 : 16;  // a GPU is left to run ahead
  std::chrono::duration<double, std::milli> spent{0};
  bool is_warm = false;
  LoopResult result;
  if (owes_report(loop, state)) result.interrupted = take_stock(loop, state, end);
  while (state.step < end && !result.interrupted) {
    const Index until =
        std::min({state.step + stretch, end, next_multiple(state.step, loop.report_every),
                  next_multiple(state.step, loop.save_every), next_multiple(state.step, log_every(loop))});
    const auto started = std::chrono::steady_clock::now();
    const double loss = take_steps(loop, optimiser, state, until - state.step);
    spent += std::chrono::steady_clock::now() - started;
    result.ms_per_step = spent.count() / static_cast<double>(state.step - first);
    if (!std::exchange(is_warm, true)) {  // the first stretch also waits for its memory
      first = state.step;
      spent = {};
    }
    if (loop.after_steps) loop.after_steps(loss, result.ms_per_step);
    result.interrupted = take_stock(loop, state, end);
  }
  return result;
}

}  // namespace tacet::internal
