#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

/// From the trials' outcomes so far: `metric` (the one that ranks), `metrics` (all their names),
/// `about_metrics`, `hardware`, `rows` and, after a sweep over the rate, `best_rates` with
/// `best_rates_metric` and `best_rates_chooser`.
Json summarise_trials(const std::vector<PlannedRow>& plan);

}  // namespace tacet::apps
