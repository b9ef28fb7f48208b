#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

/// From the trials' outcomes so far: `metric` (the one that ranks), `metrics` (all their names), `hardware`,
/// `rows` and, after a sweep over the rate, `best_rates`.
Json summarise_trials(const std::vector<PlannedRow>& plan);

/// +1 if more of this metric is better, −1 if less is, and 0 if neither.
int better_direction(const std::string& metric);

}  // namespace tacet::apps
