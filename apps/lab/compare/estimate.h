#pragma once

#include "apps/lab/compare/plan.h"

namespace tacet::apps {

/// Sets each job's `seconds`, by timing a few steps of its row in this process. Returns how many jobs may run
/// at once with `threads_each`: --jobs, or else as many as fit the cores and the memory. Throws Error if a
/// model cannot be trained.
Index estimate_jobs(std::vector<TrialJob>& jobs, Index threads_each, const Comparison& comparison,
                    const Context& context);

}  // namespace tacet::apps
