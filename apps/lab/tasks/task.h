// The synthetic tasks: small problems that each isolate one thing that attention must do. To add one, write
// its file and list it in task.cpp.
#pragma once

#include "apps/cli/train_flags.h"
#include "apps/lab/metric.h"
#include "nn/train/training.h"

namespace tacet::apps {

/// One training of a task.
struct TaskRun {
  internal::RunConfig config;
  std::optional<Index> stop_after;
  TrainingHooks hooks;
  /// If set, it is called once the model is built, to restore a run or to start one. It returns the folder to
  /// save into, or null.
  std::function<const internal::RunFolder*(internal::Checkpoints&)> open;
};

struct Task {
  std::string name, summary;
  std::vector<std::string> flags;  // those that it takes beside --steps, --batch and --lr
  Metrics metrics;                 // what its test measures; the first ranks the variants
  /// Its model and training, before the flags are laid over them.
  Recipe (*recipe)(const TrainFlags&);
  /// Throws, with the reason, if the task cannot be trained so.
  void (*check)(const internal::RunConfig&);
  /// Builds the model, and returns what `fit_task` does.
  Json (*run)(const TaskRun&);
};

const std::vector<Task>& tasks();
/// Throws, naming the nearest, if there is none of that name.
const Task& task_named(const std::string& name);

/// Throws if a flag is given that this task does not take. An empty name stands for a text.
void require_flags_fit(TrainFlags flags, const std::string& task);
/// What the flags ask for. They must name a task.
internal::RunConfig task_config(const TrainFlags& flags, const std::string& attention, std::uint64_t seed);
/// Throws, with the reason, if the config has no meaning.
void check_task(const internal::RunConfig& config);

}  // namespace tacet::apps
