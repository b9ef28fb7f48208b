#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

struct TrialCost {
  double seconds = 0, bytes = 0;
};

/// Times a few steps of the row in this process, with the threads that are set. Throws Error if the model
/// cannot be trained, as when it does not fit the memory.
TrialCost estimate_trial(const PlannedRow& row, const Context& context);

}  // namespace tacet::apps
