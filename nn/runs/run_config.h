// Internal: a run's config.json, and the vocabulary that must fit it.
#pragma once

#include "nn/data/corpus.h"
#include "nn/train/recipe.h"

namespace tacet::internal {

inline constexpr Index run_format_version = 4;  // migration.h reads the earlier ones

/// The synthetic data that a run draws instead of reading a text. Each task reads only its own settings.
struct TaskSettings {
  std::string name;  // empty for a language model
  double outliers = 0;
  bool irregular = false;
  Index pairs = 4;
  double absent = 0;
};

struct RunConfig {
  Recipe recipe;
  TaskSettings task;
  std::string preset, from;  // where the recipe and the first weights came from
  DataRequest data;
  std::string fingerprint;       // the hash of the text's tokens
  std::string from_fingerprint;  // the hash of the first weights, if they are another run's
  Device device = Device::cpu;   // the same device and threads give the same bits
  Index threads = 1;

  bool is_task() const { return !task.name.empty(); }
};

std::string serialised(const RunConfig& config);

/// These throw, naming the file, if it is missing, damaged, inconsistent or of a newer format.
RunConfig config_of_any_run(const std::string& folder);
/// It also refuses the run of a task.
RunConfig config_of_run(const std::string& folder);
std::shared_ptr<const Tokenizer> tokenizer_of_run(const std::string& folder, const Recipe& recipe);

/// "width 64, not 128" for the first setting of the task or the recipe that differs; empty if none does.
std::string first_difference(const RunConfig& had, const RunConfig& wanted);

}  // namespace tacet::internal
