#include "apps/lab/compare/display.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "apps/lab/compare/statistics.h"
#include "apps/report/table.h"
#include "engine/check.h"
#include "nn/models/model_config.h"

namespace tacet::apps {
namespace {

std::string interval_cell(const Json& found) {
  if (found["seeds"].size() < 2) return "";
  return fmt::format("[{}, {}]", format_figure(found["low"]), format_figure(found["high"]));
}

std::string mean_cell(const Json& row, const std::string& metric) {
  return row.contains(metric) ? format_figure(row[metric]["mean"]) : "-";
}

/// The mean, and how far its interval reaches.
std::string difference_text(const Json& difference) {
  const double mean = difference["mean"];
  const double reach =
      std::max(difference["high"].get<double>() - mean, mean - difference["low"].get<double>());
  const std::string size = (mean >= 0 ? "+" : "") + format_figure(mean);
  return difference["seeds"].size() < 2 ? size : size + " ± " + format_figure(reach);
}

std::string verdict_text(const Json& difference) {
  std::string verdict = difference["verdict"];
  if (verdict != unclear_verdict) return verdict;
  if (difference["seeds"].size() < 2) return verdict + " (one seed)";
  if (!difference.contains("seeds_needed")) return verdict;
  return fmt::format("{} (try about {} seeds)", verdict, difference["seeds_needed"].dump());
}

Words difference_cells(const Json& found, Columns columns) {
  Words cells{"", "", ""};
  if (found.contains("difference")) {
    const Json& difference = found["difference"];
    const std::string p =
        difference.contains("p") ? fmt::format("{:.2g}", difference["p"].get<double>()) : "";
    cells = {difference_text(difference), p, verdict_text(difference)};
  }
  cells.resize(columns == Columns::differences ? 1 : 3);
  return cells;
}

bool has_seed(const Json& seeds, const Json& seed) {
  return std::count(seeds.begin(), seeds.end(), seed) > 0;
}

/// "a", "a and b", "a, b and c"
std::string in_prose(Words items) {
  const std::string last = items.back();
  items.pop_back();
  return items.empty() ? last : listed(items) + " and " + last;
}

/// The verdict that a row gets in the answer. Where Holm's correction alone has kept it from a clear one, "no
/// clear difference" would seem to contradict its interval.
std::string verdict_in_answer(const Headline& headline, const Json& row) {
  std::string verdict = row.value("verdict", "");
  if (verdict != unclear_verdict) return verdict;
  const Json& difference = row[headline.metric]["difference"];
  const bool leaves_out_zero = difference["low"] > 0 || difference["high"] < 0;
  return leaves_out_zero && difference["seeds"].size() > 1 && headline.rows.size() > 2 ? "leans" : verdict;
}

/// "a (−0.1 ± 0.02) is better", or of many rows just their number. Empty if no row has such a verdict.
std::string clause_for(const Headline& headline, const std::string& verdict, const char* of_one,
                       const char* of_many) {
  constexpr std::size_t most_named = 4;
  Words named;
  for (const Json& row : headline.rows) {
    if (!verdict_in_answer(headline, row).starts_with(verdict)) continue;
    const std::string label = row["label"];
    named.push_back(verdict == "no verdict"
                        ? label
                        : fmt::format("{} ({})", label, difference_text(row[headline.metric]["difference"])));
  }
  if (named.empty()) return "";
  const std::string subject =
      named.size() > most_named ? fmt::format("{} rows", named.size()) : in_prose(named);
  return subject + " " + (named.size() == 1 ? of_one : of_many);
}

Words notes_on_row(const Json& row, const Json& result) {
  const std::string metric = result["metric"];
  const std::string label = row["label"];
  Words notes;
  const auto add = [&](std::size_t count, const std::string& what) {
    if (count > 0)
      notes.push_back(fmt::format("{}: {} of {} seeds {}", label, count, result["seeds"].dump(), what));
  };
  Words collapsed, diverged;
  for (std::size_t i = 0; i < row["finished_seeds"].size(); ++i) {
    const Json& seed = row["finished_seeds"][i];
    if (has_seed(row["collapsed_seeds"], seed))
      collapsed.push_back(fmt::format("{} (seed {})", format_figure(row[metric]["seeds"][i]), seed.dump()));
  }
  for (const Json& seed : row["diverged_seeds"]) diverged.push_back(seed.dump());
  add(collapsed.size(), fmt::format("collapsed, and count in the mean: {} {}", metric, listed(collapsed)));
  add(diverged.size(), fmt::format("diverged, and are not in the mean: seed {}", listed(diverged)));
  add(row["overfitted_seeds"].size(),
      fmt::format("overfitted: the validation loss ends at {} on average, after a best of {}",
                  mean_cell(row, "valid_loss"), mean_cell(row, "best_valid_loss")));
  add(row["pending"], "have not finished yet");
  for (const std::string warning : row["warnings"]) {
    if (warning.find("reads the future") == std::string::npos)  // the basis says so, once
      notes.push_back(fmt::format("{}: {}", label, warning));
  }
  return notes;
}

}  // namespace

Headline::Headline(const Json& result)
    : rows(result[result.contains("best_rates") ? "best_rates" : "rows"]),
      metric(result[result.contains("best_rates") ? "best_rates_metric" : "metric"]) {}

std::string format_figure(double value) {
  const double size = std::abs(value);
  if (size >= 1e6) return fmt::format("{:.3g}", value);
  return fmt::format("{:.{}f}", value, size < 10 ? 4 : size < 100 ? 2 : size < 1000 ? 1 : 0);
}

std::string comparison_answer(const Json& result) {
  const Headline headline(result);
  const Json& first = headline.rows[0];
  Words clauses{
      clause_for(headline, "better", "is better", "are better"),
      clause_for(headline, "worse", "is worse", "are worse"),
      clause_for(headline, "leans", "differs, but not clearly once the number of comparisons is allowed for",
                 "differ, but not clearly once the number of comparisons is allowed for"),
      clause_for(headline, unclear_verdict, "shows no clear difference", "show no clear difference"),
      clause_for(headline, "no verdict", "gets no verdict, as seeds diverged",
                 "get no verdict, as seeds diverged")};
  std::erase(clauses, "");
  if (clauses.empty() && !first.contains(headline.metric))
    return "There is nothing to compare: no run of the baseline has finished.";
  const std::string seeds = fmt::format("{} seed{}", result["seeds"].dump(), result["seeds"] == 1 ? "" : "s");
  const bool is_partial =
      std::ranges::any_of(headline.rows, [](const Json& row) { return row["pending"] > 0; });
  const std::string opening = fmt::format("In {}{}, over {}{}", headline.metric,
                                          result.contains("best_rates") ? " at each variant's best rate" : "",
                                          is_partial ? "those finished of " : "", seeds);
  if (clauses.empty())
    return fmt::format("{}, {} reaches {}.", opening, first["label"].get<std::string>(),
                       mean_cell(first, headline.metric));
  return fmt::format("{}, against {}: {}.", opening, first["attention"].get<std::string>(),
                     listed(clauses, "; "));
}

std::string comparison_basis(const Json& result) {
  const std::string meaning = result["about_metrics"][Headline(result).metric]["meaning"];
  std::string basis = fmt::format("The verdicts rest on {}.", meaning);
  if (result.contains("best_rates")) {
    basis += fmt::format(" Each variant's rate was chosen by {}, on other data.",
                         result["best_rates_chooser"].get<std::string>());
  }
  return basis +
         " Differences are taken seed by seed, and ± is their 95% interval for one row alone. A verdict asks "
         "more: p under 0.05 after Holm's correction for all the rows of its table.";
}

Words comparison_notes(const Json& result) {
  Words notes;
  for (const Json& row : result["rows"]) {
    for (const std::string& note : notes_on_row(row, result)) notes.push_back(note);
  }
  for (const Json& row : result.value("best_rates", Json::array())) {
    if (row["rate_on_edge"] == true)
      notes.push_back(
          row["label"].get<std::string>() +
          ": this best rate lies on the edge of the sweep, so a better one may lie beyond; widen --lr");
  }
  return notes;
}

Words further_metrics(const Json& result) {
  // A model that never met an absent key in training makes up every answer, and a table of that says nothing.
  const bool all_hallucinate = std::ranges::all_of(result["rows"], [](const Json& row) {
    return row.contains("auroc_mass") && row["hallucination"]["mean"] == 1;
  });
  Words found;
  for (const std::string metric : result["metrics"]) {
    if (metric == "hallucination" && all_hallucinate) continue;
    if (result["about_metrics"][metric]["own_table"] == true) found.push_back(metric);
  }
  return found;
}

TextRows with_resolved_names(TextRows table, const Json& rows) {
  const auto pattern = [](const Json& row) { return internal::shortest_pattern(row["resolved"]); };
  if (std::ranges::all_of(rows, [&](const Json& row) { return row["attention"] == pattern(row); }))
    return table;
  table[0].insert(table[0].begin() + 1, "resolved");
  for (std::size_t i = 0; i < rows.size(); ++i)
    table[i + 1].insert(table[i + 1].begin() + 1, pattern(rows[i]));
  return table;
}

TextRows metric_table(const Json& rows, const std::string& metric, Columns columns) {
  TextRows table{{"attention", metric, "95% interval", "against " + rows[0]["attention"].get<std::string>()}};
  if (columns >= Columns::verdicts) table[0].insert(table[0].end(), {"p", "verdict"});
  if (columns == Columns::ranks)
    table[0].insert(table[0].end(), {"rank", "parameters", "ms/step", "peak MiB"});
  for (const Json& row : rows) {
    Words& line = table.emplace_back(Words{row["label"], mean_cell(row, metric)});
    if (!row.contains(metric)) {
      line.emplace_back(row["diverged"] > 0  ? "diverged"
                        : row["pending"] > 0 ? "not yet run"
                                             : "not measured");
      continue;
    }
    line.push_back(interval_cell(row[metric]));
    for (const std::string& cell : difference_cells(row[metric], columns)) line.push_back(cell);
    if (columns != Columns::ranks) continue;
    line.insert(line.end(), {row["rank"].dump(), row.contains("parameters") ? row["parameters"].dump() : "",
                             mean_cell(row, "ms_per_step"), mean_cell(row, "peak_mib")});
  }
  return with_resolved_names(table, rows);
}

std::string comparison_text(const Json& result) {
  const Headline headline(result);
  Words blocks;
  if (result.contains("best_rates"))
    blocks = {format_table(metric_table(result["rows"], result["metric"], Columns::differences)),
              "Each variant at its best rate:"};
  blocks.push_back(format_table(metric_table(headline.rows, headline.metric, Columns::ranks)));
  for (const std::string& metric : further_metrics(result))
    blocks.push_back(format_table(metric_table(headline.rows, metric, Columns::verdicts)));
  if (const Words notes = comparison_notes(result); !notes.empty())
    blocks.push_back(listed(notes, "\n") + '\n');
  blocks.push_back(comparison_answer(result) + '\n');
  return listed(blocks, "\n");
}

std::string comparison_csv(const Json& result) {
  TextRows table{{"attention"}};
  for (const Json& flag : result["swept"]) table[0].push_back(flag);
  table[0].insert(table[0].end(), {"seed", "status"});
  for (const Json& metric : result["metrics"]) table[0].push_back(metric);
  table[0].emplace_back("resolved");
  for (const Json& row : result["rows"]) {
    const auto add_line = [&](const Json& seed, const char* status) {
      Words& line = table.emplace_back(Words{row["attention"]});
      for (const std::string flag : result["swept"])
        line.push_back(row[flag].is_string() ? row[flag].get<std::string>() : row[flag].dump());
      line.insert(line.end(), {seed.dump(), status});
    };
    const Json& seeds = row["finished_seeds"];
    for (std::size_t i = 0; i < seeds.size(); ++i) {
      add_line(seeds[i], has_seed(row["collapsed_seeds"], seeds[i]) ? "collapsed" : "finished");
      for (const std::string metric : result["metrics"]) {
        const bool known = row.contains(metric) && row[metric]["seeds"].size() == seeds.size();
        table.back().push_back(known ? row[metric]["seeds"][i].dump() : "");
      }
      table.back().push_back(row["resolved"]);
    }
    for (const Json& seed : row["diverged_seeds"]) {
      add_line(seed, "diverged");
      table.back().resize(table[0].size());
      table.back().back() = row["resolved"];
    }
  }
  return format_csv(table);
}

}  // namespace tacet::apps
