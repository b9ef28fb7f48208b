#pragma once

#include "apps/cli/command.h"
#include "nn/runs/run.h"

namespace tacet::apps {

/// The arguments with which a command opens a run: RUN, --weights, --attention and --dtype.
struct RunFlags {
  std::string folder, weights = "best", attention;
  std::optional<std::string> dtype;

  std::vector<Flag> flags();
  Run open(const Context& context) const;
};

/// For trained weights under another attention: says which are left out, and which are missing.
void warn_of_changed_tensors(const ModelConfig& trained, const ModelConfig& model);

}  // namespace tacet::apps
