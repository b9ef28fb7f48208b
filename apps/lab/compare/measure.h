// Losses that are measured on the finished runs of a comparison, so that asking for one trains nothing again.
#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

/// Adds to each finished trial's outcome, under `measured`, those of its row's measures that it lacks: each
/// has `loss` and `by_position`, or nothing if the loss is not finite. Returns false if it was interrupted.
bool measure_trials(const std::vector<PlannedRow>& rows, const Context& context);

}  // namespace tacet::apps
