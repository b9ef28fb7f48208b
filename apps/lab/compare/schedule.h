#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

/// Trains this shard's trials that have no outcome yet, as many at once as the cores and the memory allow.
/// An outcome is {"metrics", "warnings", "hardware"}, or {"diverged": the message}.
/// Returns why some trials were left without one; empty if none was.
std::string train_trials(const Comparison& comparison, const std::vector<PlannedRow>& rows,
                         const Context& context);

/// Null if the trial has none, or if its file is damaged, so that the trial is run again.
Json read_outcome(const PlannedTrial& trial);
void write_outcome(const PlannedTrial& trial, const Json& outcome);

}  // namespace tacet::apps
