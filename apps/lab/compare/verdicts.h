// From the seeds of a table's rows to their intervals, differences and verdicts.
#pragma once

#include "apps/cli/command.h"

namespace tacet::apps {

inline constexpr const char* unclear_verdict = "no clear difference";

/// +1 if more of this metric is better, −1 if less is, and 0 if neither.
int better_direction(const std::string& metric);

/// `mean`, `low`, `high` and `seeds`. The interval of a share stays within 0 and 1.
Json interval_json(const std::string& metric, const std::vector<double>& values);
/// The same for differences between two rows' values.
Json difference_json(const std::string& metric, const std::vector<double>& differences);

/// Gives each row's `difference` in this metric its `verdict`, with the `p` that is corrected for all of
/// them, and where it is unclear `seeds_needed`.
void add_verdicts(Json& rows, const std::string& metric);

}  // namespace tacet::apps
