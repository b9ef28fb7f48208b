// The synthetic tasks: small problems that each isolate one thing that attention must do.
#pragma once

#include <functional>

#include "apps/cli/command.h"
#include "nn/train/recipe.h"

namespace tacet::apps {

/// The flags that only tasks take.
struct TaskOptions {
  std::optional<double> outliers;
  bool irregular = false;
  std::optional<Index> pairs, vocabulary;
  std::optional<double> absent;

  std::vector<Flag> flags();
  /// Throws if a flag is given that belongs to another task. An empty name stands for a text.
  void require_fit_for(const std::string& task) const;
};

struct TaskRequest {
  std::string task, attention;
  std::uint64_t seed = 0;
  Device device = Device::cpu;
  std::optional<Index> steps, batch;  // else the task's own
  std::optional<double> rate;
  std::optional<Index> layers;  // `recall` only: a whole transformer this deep, instead of one head
  TaskOptions options;
  std::optional<Recipe> recipe;  // `mqar` only: its model and training, with all flags applied
  std::string recipe_flags;      // those flags, as typed
  /// If not empty, this folder receives the weights, the learning curve (metrics.jsonl), the metrics
  /// (result.json) and any picture. One that already holds a run is refused, unless it is replaced or
  /// resumed.
  std::string out;
  bool overwrite = false;
  bool resume = false;
  std::optional<Index> stop_after;
  std::function<bool()> interrupted;  // if it says so, the task saves, and throws
  /// If set, it is called every few steps, and after the last, with the recent training loss.
  std::function<void(Index done, Index steps, double loss)> progress;
};

struct TaskEntry {
  std::string name, summary;
  Index steps, batch;
  double rate;
  /// Trains and tests. `steps`, `batch` and `rate` are filled in.
  Json (*run)(const TaskRequest&);
};

const std::vector<TaskEntry>& task_entries();

/// Before any flag.
Recipe mqar_recipe();

/// Throws Error, with the reason, if the request has no meaning. It trains nothing and writes nothing.
void check_task(const TaskRequest& request);

/// Checks the request, trains and tests. Returns the task's metrics and `steps`, `finished`, `ms_per_step`,
/// `peak_mib` and `device`, as one flat object. Throws std::runtime_error, saying "diverged", if the loss
/// stops being finite.
Json run_task(const TaskRequest& request);

/// " --define 'NAME: TEXT'" for each formula among these variants, which are joined by `/`.
std::string formulas_of_task(const std::string& attention);
/// Defines the formulas that the task in this folder began with, except those that are defined already.
void define_stored_formulas(const std::string& folder);

}  // namespace tacet::apps
