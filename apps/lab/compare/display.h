// The result of `run_comparison`, for people.
#pragma once

#include "apps/cli/command.h"
#include "apps/report/page.h"
#include "apps/report/plot.h"

namespace tacet::apps {

/// Tables of the main metrics, and a line for everything that a mean would hide.
std::string comparison_text(const Json& result);

/// One line for each run.
std::string comparison_csv(const Json& result);

/// The main table, plots and command, and with `every_metric` a table for each of the others.
void add_comparison(Page& page, const Json& result, bool every_metric);

/// A dot for each seed.
DotPlot seed_dots(const Json& result, const std::string& metric);

/// Four decimals for a small number, and fewer for a large one.
std::string format_figure(double value);

}  // namespace tacet::apps
