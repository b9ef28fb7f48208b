// How a trial ended: {"metrics", "warnings", "hardware"}, or {"diverged": the message}.
#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

/// Null if the trial has none that counts, so that it is trained.
Json read_outcome(const PlannedTrial& trial);
/// The same, whichever build made it. Null if it is missing, damaged, or of a run that read other inputs.
Json stored_outcome(const PlannedTrial& trial);
void write_outcome(const PlannedTrial& trial, const Json& outcome);

/// Whether the trial's folder holds a run of another text, other start weights or another recipe.
bool holds_other_run(const PlannedTrial& trial);

}  // namespace tacet::apps
