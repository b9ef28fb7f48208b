// The result of `run_comparison` as a page.
#pragma once

#include "apps/cli/command.h"
#include "apps/report/page.h"
#include "apps/report/plot.h"

namespace tacet::apps {

/// The answer and the plot of the differences, then the main table; all else is folded away.
void add_comparison(Page& page, const Json& result);

/// A dot for each seed of these rows of the result.
DotPlot seed_dots(const Json& result, const Json& rows, const std::string& metric);

}  // namespace tacet::apps
