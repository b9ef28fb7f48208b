// The flags that say how a model is trained. `train` acts on them, and `compare` passes them on.
#pragma once

#include "apps/cli/command.h"
#include "nn/runs/run_config.h"

namespace tacet::apps {

/// A flag that is not given leaves the value of the preset, or of the run that is continued.
struct TrainFlags {
  Repeated data, valid, test;
  std::optional<std::string> text_key, format, splits, documents;
  std::optional<std::string> task, preset, from, tokenizer, objective, dtype;
  std::optional<Index> steps, layers, heads, kv_heads, width, length, batch, accumulate;
  std::optional<Index> eval_every, save_every;
  std::optional<double> rate, dropout;
  std::optional<double> outliers, absent;
  bool irregular = false;
  std::optional<Index> pairs, vocabulary;
  std::optional<std::string> norm, mlp, qk_norm, positions, window, optimizer, schedule;
  std::optional<Index> mlp_width, head_width, warm_up;
  std::optional<double> weight_decay;

  /// All of `train`'s flags but those about a single run: --attention, --out, --resume, --force and
  /// --stop-after.
  std::vector<Flag> flags();
  // These are subsets of `flags`.
  std::vector<Flag> data_flags();     // where the data is, and how it is read
  std::vector<Flag> reading_flags();  // only how it is read
  std::vector<Flag> model_flags();    // the block, its optimiser and its type
  std::vector<Flag> task_flags();     // those that only tasks take

  internal::DataRequest data_request() const;
  /// Throws if flags say how to read files, but name none.
  void require_files_to_read() const;
  /// These lay the given flags over the settings.
  Recipe applied_to(Recipe recipe) const;
  internal::TaskSettings applied_to(internal::TaskSettings settings) const;
};

bool flag_is_given(const Flag& flag);
/// The flags that are set, as the words of a command line.
std::vector<std::string> flag_words(TrainFlags flags);

}  // namespace tacet::apps
