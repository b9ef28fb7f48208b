#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

/// Why some trials were left without an outcome. The message is empty if none was.
struct Trouble {
  std::string message;
  bool interrupted = false;
};

/// Trains this shard's trials that have no outcome yet, as many at once as the cores and the memory allow.
Trouble train_trials(const Comparison& comparison, const std::vector<PlannedRow>& rows,
                     const Context& context);

}  // namespace tacet::apps
