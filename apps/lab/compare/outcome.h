// How a trial ended: {"metrics", "warnings", "hardware"}, or {"diverged": the message}. If another build of
// the program trained it, a variant's C++ may have changed since, so it counts only once this build has
// reproduced it.
#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

/// Null if the trial has none that counts, so that it is trained.
Json read_outcome(const PlannedTrial& trial);

/// Records that this build began the trial, or has reproduced it.
void mark_as_of_this_build(const PlannedTrial& trial);

/// Marks those of the trials that this build reproduces, and moves the others into `superseded/`.
/// A trial that does not say its threads is repeated with `usual_threads`. Returns false if it was
/// interrupted.
bool check_other_builds(const Comparison& comparison, const std::vector<TrialJob>& jobs, Index usual_threads,
                        const Context& context);

}  // namespace tacet::apps
