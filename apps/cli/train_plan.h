// From the flags of `train` to a recipe, a text and start weights. Nothing here trains or writes.
#pragma once

#include "apps/cli/train_flags.h"
#include "nn/data/corpus.h"
#include "nn/runs/run_config.h"
#include "nn/runs/weights.h"

namespace tacet::apps {

struct TrainPlan {
  internal::RunConfig config;
  Corpus corpus;             // empty for a task
  internal::Snapshot start;  // of --from; else it has no tensors
};

/// The config of any run, of any format. Throws as `config_of_any_run` does.
internal::RunConfig stored_config(const std::string& folder);

/// For a new run. Throws, with advice, if the flags or the text will not do.
TrainPlan plan_new_run(const TrainFlags& flags, const std::optional<std::string>& attention,
                       const Context& context);

/// For the run in `folder`. Flags may repeat what it was started with, but not change its course. Unless told
/// otherwise it goes back to the run's device and threads.
TrainPlan plan_resumed_run(const std::string& folder, const TrainFlags& flags,
                           const std::optional<std::string>& attention, const Context& context);

}  // namespace tacet::apps
