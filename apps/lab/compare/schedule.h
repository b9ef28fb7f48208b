#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

/// Trains this shard's trials that have no outcome yet, as many at once as the cores and the memory allow.
/// Returns why some trials were left without one; empty if none was.
std::string train_trials(const Comparison& comparison, const std::vector<PlannedRow>& rows,
                         const Context& context);

}  // namespace tacet::apps
