// How a trial ended: {"metrics", "warnings", "hardware"}, or {"diverged": the message}.
#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

/// Null if the trial has none that counts, so that it is trained.
Json read_outcome(const PlannedTrial& trial);
/// The same, whichever build made it. Null if it is missing or damaged.
Json stored_outcome(const PlannedTrial& trial);

}  // namespace tacet::apps
