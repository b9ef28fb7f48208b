// The result of `run_comparison` in words and tables (display.cpp), and as a page (report.cpp).
#pragma once

#include "apps/cli/command.h"
#include "apps/report/page.h"
#include "apps/report/plot.h"

namespace tacet::apps {

using TextRows = std::vector<Words>;

/// The rows and the metric that a comparison's answer rests on: after a sweep over the rate, each variant's
/// best.
struct Headline {
  const Json& rows;
  std::string metric;

  explicit Headline(const Json& result);
};

/// What the comparison has found, in a sentence.
std::string comparison_answer(const Json& result);
/// What that rests on, in a few more.
std::string comparison_basis(const Json& result);
/// A line for everything that a mean would hide.
Words comparison_notes(const Json& result);

/// The metrics that measure something else than the ranking one does, and so have verdicts of their own.
Words further_metrics(const Json& result);

enum class Columns { differences, verdicts, ranks };  // each has those before it
TextRows metric_table(const Json& rows, const std::string& metric, Columns columns);
/// Adds the column `resolved` to a table of these rows, unless each ran as it was named.
TextRows with_resolved_names(TextRows table, const Json& rows);

/// For the terminal: the main tables, the notes and the answer.
std::string comparison_text(const Json& result);

/// One line for each run.
std::string comparison_csv(const Json& result);

/// Four decimals for a small number, and fewer for a large one.
std::string format_figure(double value);

/// The answer and the plot of the differences, then the main table; all else is folded away.
void add_comparison(Page& page, const Json& result);

/// A dot for each seed of these rows of the result.
DotPlot seed_dots(const Json& result, const Json& rows, const std::string& metric);

}  // namespace tacet::apps
