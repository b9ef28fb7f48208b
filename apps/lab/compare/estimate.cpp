// How long the trials of a comparison will take, and how many fit side by side.
#include <nlohmann/json.hpp>

#include "apps/cli/progress.h"
#include "apps/cli/train_plan.h"
#include "apps/lab/compare/trials.h"
#include "apps/lab/tasks/task.h"
#include "engine/context.h"
#include "engine/device.h"

namespace tacet::apps {
namespace {

/// Is told of steps as they end. The first are slow while memory is found, so it goes by the latest.
struct StepWatch {
  Stopwatch total, lap;
  Index laps = 0, steps = 0;
  double seconds_a_step = 0;

  void steps_done(Index done) {
    seconds_a_step = lap.seconds() / static_cast<double>(done - steps);
    lap = {};
    steps = done;
    ++laps;
  }
  bool has_seen_enough() const { return laps >= 4 || (laps > 0 && total.seconds() > (laps > 1 ? 0.1 : 2)); }
};

double trial_seconds(const PlannedRow& row, const Context& context) {
  const Recipe& recipe = row.config.recipe;
  internal::RunConfig brief = row.config;
  brief.recipe.optimiser.rate = brief.recipe.optimiser.last_rate = 0;
  brief.recipe.optimiser.steps = brief.recipe.eval_every = 1000;
  StepWatch watch;
  const TrainingHooks hooks{.after_steps = [&](Index done, double, double) { watch.steps_done(done); },
                            .interrupted = [&] { return watch.has_seen_enough(); }};
  Index testing = 50;  // in steps that would take as long
  if (brief.is_task()) {
    task_named(brief.task.name).run({.config = brief, .hooks = hooks});
  } else {
    const Corpus corpus = plan_new_run(row.train, row.attention, context).corpus;
    Training training(brief, corpus, context.device);
    watch = {};
    training.run(nullptr, {}, hooks);
    // Scoring a token takes about a third as long as training on it.
    const Index validations = 1 + (recipe.optimiser.steps - 1) / recipe.eval_every;
    testing =
        (validations * corpus.valid.size() + corpus.test.size()) / (3 * recipe.batch * recipe.model.length);
  }
  return watch.seconds_a_step * static_cast<double>(recipe.optimiser.steps + testing);
}

}  // namespace

Index estimate_jobs(std::vector<TrialJob>& jobs, Index threads_each, const Comparison& comparison,
                    const Context& context) {
  const int cores = threads();
  set_threads(static_cast<int>(threads_each));
  reset_peak_memory(context.device);
  std::map<const PlannedRow*, double> seconds;
  for (TrialJob& job : jobs) {
    try {
      if (seconds.emplace(job.row, 0).second) seconds[job.row] = trial_seconds(*job.row, context);
    } catch (const Diverged&) {
      // A formula may fail at any rate. Its trials will end as soon, and be reported.
    }
    job.seconds = seconds[job.row];
  }
  set_threads(cores);
  const auto memory = memory_use(context.device);
  internal::allocator(context.device).release_cache();  // the trials need that memory

  // The allocator's cache, the best weights and this process come on top of a trial's peak.
  const auto by_memory = static_cast<Index>(memory.total / (2 * memory.peak + 1));
  const Index by_cores =
      context.device == Device::cpu ? cores / threads_each : 1;  // trials on one GPU would slow each other
  return comparison.jobs.value_or(std::max<Index>(std::min(by_memory, by_cores), 1));
}

}  // namespace tacet::apps
