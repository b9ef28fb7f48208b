// From the seeds of a table's rows to their intervals, differences and verdicts.
#pragma once

#include "apps/cli/command.h"
#include "apps/lab/metric.h"

namespace tacet::apps {

inline constexpr const char* unclear_verdict = "no clear difference";
inline constexpr const char* diverged_verdict = "no verdict: some seeds diverged";

/// `mean`, `low`, `high` and `seeds`. The interval of a share stays within 0 and 1.
Json interval_json(const Metric& metric, const std::vector<double>& values);
/// The same for differences between two rows' values.
Json difference_json(const Metric& metric, const std::vector<double>& differences);

/// Gives each row's `difference` in this metric its `verdict`, with the `p` that is corrected for all of
/// them, and where it is unclear `seeds_needed`.
void add_verdicts(Json& rows, const Metric& metric);

}  // namespace tacet::apps
