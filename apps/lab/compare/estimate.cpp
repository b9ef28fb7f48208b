#include "apps/lab/compare/estimate.h"

#include <chrono>
#include <nlohmann/json.hpp>

#include "apps/cli/train_plan.h"
#include "engine/check.h"
#include "engine/device.h"
#include "nn/train/training.h"

namespace tacet::apps {
namespace {

/// Is told of steps as they end. The first are slow while memory is found, so it goes by the latest.
class StepWatch {
 public:
  void steps_done(Index done) {
    const auto now = std::chrono::steady_clock::now();
    const double lap = std::chrono::duration<double>(now - last_).count();
    seconds_ = lap / static_cast<double>(done - done_);
    last_ = now;
    done_ = done;
    total_ += lap;
    ++laps_;
  }
  bool has_seen_enough() const { return laps_ >= 4 || total_ > (laps_ > 1 ? 0.1 : 2); }
  double seconds_a_step() const { return seconds_; }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  Index done_ = 0, laps_ = 0;
  double seconds_ = 0, total_ = 0;
};

double task_trial_seconds(const PlannedRow& row, const Context& context) {
  struct SeenEnough {};
  TaskRequest request = row.train.task_request(row.attention, context);
  const Index steps = request.steps.value_or(find_entry(task_entries(), request.task)->steps);
  StepWatch watch;
  request.steps = 50;
  request.rate = 1e-9;  // so few that each is reported, and too gentle to diverge
  request.progress = [&](Index done, Index, double) {
    watch.steps_done(done);
    if (watch.has_seen_enough()) throw SeenEnough{};
  };
  try {
    run_task(request);
  } catch (const SeenEnough&) {
    // The rest of the training, and the tests, are not wanted.
  }
  constexpr Index steps_worth_of_testing = 50;
  return watch.seconds_a_step() * static_cast<double>(steps + steps_worth_of_testing);
}

double text_trial_seconds(const PlannedRow& row, const Context& context) {
  TrainPlan plan = plan_new_run(row.train, row.attention, context);
  const Recipe recipe = plan.config.recipe;
  Recipe& brief = plan.config.recipe;
  brief.optimiser.rate = brief.optimiser.last_rate = 0;
  brief.optimiser.steps = brief.eval_every = 1000;
  Training training(plan.config, plan.corpus, context.device);
  StepWatch watch;
  training.run(nullptr, {},
               {.after_steps = [&](Index done, double, double) { watch.steps_done(done); },
                .interrupted = [&] { return watch.has_seen_enough(); }});

  // Scoring a token takes about a third as long as training on it.
  const Index validations = 1 + (recipe.optimiser.steps - 1) / recipe.eval_every;
  const Index scored = validations * plan.corpus.valid.size() + plan.corpus.test.size();
  const Index steps = recipe.optimiser.steps + scored / (3 * recipe.batch * recipe.model.length);
  return watch.seconds_a_step() * static_cast<double>(steps);
}

}  // namespace

TrialCost estimate_trial(const PlannedRow& row, const Context& context) {
  reset_peak_memory(context.device);
  double seconds = 0;
  try {
    seconds = row.train.task ? task_trial_seconds(row, context) : text_trial_seconds(row, context);
  } catch (const internal::Diverged&) {
    // A formula may fail at any rate. Its trials will end as soon, and be reported.
  }
  return {seconds, static_cast<double>(memory_use(context.device).peak)};
}

}  // namespace tacet::apps
