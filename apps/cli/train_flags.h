// The flags that say how a model is trained. `train` acts on them, and `compare` passes them on.
#pragma once

#include "apps/cli/command.h"
#include "apps/lab/tasks/task.h"
#include "nn/data/corpus.h"
#include "nn/train/recipe.h"

namespace tacet::apps {

/// A flag that is not given leaves the value of the preset, or of the run that is continued.
struct TrainFlags {
  Repeated data, valid, test;
  std::optional<std::string> text_key, format, splits, documents;
  std::optional<std::string> task, preset, from, tokenizer, objective, dtype;
  std::optional<Index> steps, layers, heads, kv_heads, width, length, batch, accumulate;
  std::optional<Index> eval_every, save_every;
  std::optional<double> rate, dropout;
  TaskOptions task_options;
  std::optional<std::string> norm, mlp, qk_norm, positions, window, optimizer, schedule;
  std::optional<Index> mlp_width, head_width, warm_up;
  std::optional<double> weight_decay;

  /// All but those about one variant's one run: --attention, --out, --resume, --force and --stop-after.
  std::vector<Flag> flags();
  /// Those among them that say where the data is, and what.
  std::vector<Flag> data_flags();
  /// Those among these that say how any file or folder is read.
  std::vector<Flag> reading_flags();
  /// Those among all that choose the block and its optimiser.
  std::vector<Flag> model_flags();

  internal::DataRequest data_request() const;
  /// `recipe` with the given flags laid over it.
  Recipe applied_to(Recipe recipe) const;
  /// For --task. Throws if a flag is given that tasks do not take.
  TaskRequest task_request(const std::string& attention, const Context& context) const;
};

bool flag_is_given(const Flag& flag);
/// The flags that are set, as the words of a command line.
std::vector<std::string> flag_words(TrainFlags flags);

}  // namespace tacet::apps
