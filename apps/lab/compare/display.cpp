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

std::string verdict_text(const Json& difference) {
  std::string verdict = difference["verdict"];
  if (verdict != unclear_verdict) return verdict;
  if (difference["seeds"].size() < 2) return verdict + " (one seed)";
  if (!difference.contains("seeds_needed")) return verdict;
  return fmt::format("{} (try about {} seeds)", verdict, difference["seeds_needed"].dump());
}

std::string p_cell(const Json& difference) {
  return difference.contains("p") ? fmt::format("{:.2g}", difference["p"].get<double>()) : "";
}

Words difference_cells(const Json& found, Columns columns) {
  Words cells{"", "", ""};
  if (found.contains("difference")) {
    const Json& difference = found["difference"];
    cells = {difference_text(difference), p_cell(difference), verdict_text(difference)};
  }
  cells.resize(columns == Columns::differences ? 1 : 3);
  return cells;
}

/// A string without its quotes, a number as it is, and nothing for a key that is missing.
std::string plain_cell(const Json& row, const std::string& key) {
  if (!row.contains(key)) return "";
  return row[key].is_string() ? row[key].get<std::string>() : row[key].dump();
}

/// The same, but a rate says if it lies on the edge of those that were tried.
std::string marked_cell(const Json& row, const std::string& key) {
  return plain_cell(row, key) + (key == "lr" && row.value("rate_on_edge", false) ? " (edge)" : "");
}

const char* missing_cell(const Json& row) {
  return row["diverged"] > 0 ? "diverged" : row["pending"] > 0 ? "not yet run" : "not measured";
}

/// What the first column holds.
const char* kind_of_rows(const Json& rows) {
  const auto is_variant = [](const Json& row) { return row["arm"] == row["attention"]; };
  return std::ranges::all_of(rows, is_variant) ? "attention" : "arm";
}

/// The flags in a setting such as "size=2x64 lr=0.004".
Words flags_of_setting(const std::string& setting) {
  Words flags;
  for (const std::string& word : split(setting, ' ')) {
    if (!word.empty()) flags.push_back(word.substr(0, word.find('=')));
  }
  return flags;
}

/// Short, for a table that must fit a page.
std::string verdict_in_print(const std::string& verdict) {
  return verdict == unclear_verdict ? "unclear" : verdict.substr(0, verdict.find(':'));
}

/// Adds a column of rates after the labels, if any was searched for.
TextRows with_found_rates(TextRows table, const Json& rows) {
  if (std::ranges::none_of(rows, is_searched)) return table;
  table[0].insert(table[0].begin() + 1, "lr");
  for (std::size_t i = 0; i < rows.size(); ++i)
    table[i + 1].insert(table[i + 1].begin() + 1, marked_cell(rows[i], "lr"));
  return table;
}

/// Whether arms differ in their type, where no sweep gives that a column.
bool mixes_types(const Json& result) {
  const Json& rows = result["rows"];
  const auto differs = [&](const Json& row) { return row["dtype"] != rows[0]["dtype"]; };
  return std::ranges::count(result["swept"].get<Words>(), "dtype") == 0 && std::ranges::any_of(rows, differs);
}

}  // namespace

Headline::Headline(const Json& result)
    : is_at_best_rates(result.contains("best_rates") && result["best_rates"].size() > 1),
      rows(result[is_at_best_rates ? "best_rates" : "rows"]),
      metric(result[is_at_best_rates ? "best_rates_metric" : "metric"]) {}

bool has_several_arms(const Json& rows) {
  return std::ranges::any_of(rows, [&](const Json& row) { return row["arm"] != rows[0]["arm"]; });
}

std::string baseline_name(const Json& rows) { return rows[0][has_several_arms(rows) ? "arm" : "label"]; }

bool is_searched(const Json& row) { return row.contains("rate_search"); }

bool has_seed(const Json& seeds, const Json& seed) {
  return std::count(seeds.begin(), seeds.end(), seed) > 0;
}

std::string mean_and_reach(const Json& found) {
  const double mean = found["mean"];
  const double reach = std::max(found["high"].get<double>() - mean, mean - found["low"].get<double>());
  return format_figure(mean) + (found["seeds"].size() < 2 ? "" : " ± " + format_figure(reach));
}

std::string difference_text(const Json& difference) {
  return (difference["mean"] >= 0 ? "+" : "") + mean_and_reach(difference);
}

std::string format_figure(double value) {
  const double size = std::abs(value);
  if (size >= 1e6) return fmt::format("{:.3g}", value);
  return fmt::format("{:.{}f}", value, size < 10 ? 4 : size < 100 ? 2 : size < 1000 ? 1 : 0);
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
  TextRows table{{kind_of_rows(rows), metric, "95% interval", "against " + baseline_name(rows)}};
  if (columns >= Columns::verdicts) table[0].insert(table[0].end(), {"p", "verdict"});
  if (columns == Columns::ranks)
    table[0].insert(table[0].end(), {"rank", "parameters", "ms/step", "peak MiB"});
  for (const Json& row : rows) {
    Words& line = table.emplace_back(Words{row["label"], mean_cell(row, metric)});
    if (!row.contains(metric)) {
      line.emplace_back(missing_cell(row));
      continue;
    }
    line.push_back(interval_cell(row[metric]));
    for (const std::string& cell : difference_cells(row[metric], columns)) line.push_back(cell);
    if (columns != Columns::ranks) continue;
    line.insert(line.end(), {row["rank"].dump(), plain_cell(row, "parameters"), mean_cell(row, "ms_per_step"),
                             mean_cell(row, "peak_mib")});
  }
  return columns == Columns::ranks ? with_resolved_names(with_found_rates(table, rows), rows) : table;
}

std::string comparison_text(const Json& result) {
  const Headline headline(result);
  Words blocks;
  if (headline.is_at_best_rates)
    blocks = {format_table(metric_table(result["rows"], result["metric"], Columns::differences)),
              "Each arm at its best rate:"};
  blocks.push_back(format_table(metric_table(headline.rows, headline.metric, Columns::ranks)));
  for (const std::string& metric : further_metrics(result))
    blocks.push_back(format_table(metric_table(headline.rows, metric, Columns::verdicts)));
  if (const Words notes = comparison_notes(result); !notes.empty())
    blocks.push_back(listed(notes, "\n") + '\n');
  blocks.push_back(comparison_answer(result) + '\n');
  return listed(blocks, "\n");
}

std::string comparison_latex(const Json& result) {
  const Headline headline(result);
  Words keys = flags_of_setting(headline.rows[0]["setting"]);
  if (mixes_types(result)) keys.emplace_back("dtype");
  if (std::ranges::any_of(headline.rows, is_searched)) keys.emplace_back("lr");
  keys.emplace_back("parameters");
  Words header{capitalised(kind_of_rows(headline.rows))};
  for (const std::string& key : keys) header.push_back(key == "lr" ? "Rate" : capitalised(key));
  header.insert(header.end(), {capitalised(metric_in_words(headline.metric)), "Difference", "p", "Verdict"});
  TextRows table{header};
  for (const Json& row : headline.rows) {
    Words& line = table.emplace_back(1, row["arm"].get<std::string>());
    for (const std::string& key : keys) line.push_back(marked_cell(row, key));
    const Json found = row.value(headline.metric, Json::object());
    line.push_back(found.empty() ? missing_cell(row) : mean_and_reach(found));
    if (!row.contains("baseline")) line.insert(line.end(), {"", "", "baseline"});
    if (!found.contains("difference")) continue;
    const Json& difference = found["difference"];
    line.insert(line.end(),
                {difference_text(difference), p_cell(difference), verdict_in_print(difference["verdict"])});
  }
  return fmt::format(
      "{} It needs \\usepackage{{booktabs}}.\n"
      "% Means and 95% Student-t intervals over {} seeds. Differences are paired by seed, and p has Holm's "
      "correction.\n"
      "\\begingroup\\footnotesize\\setlength{{\\tabcolsep}}{{3pt}}%\n{}\\endgroup\n",
      latex_mark, result["seeds"].dump(), format_latex(table));
}

std::string comparison_csv(const Json& result) {
  const Words leading = joined<std::string>({{"attention"}, result["swept"].get<Words>()});
  const Words metrics = result["metrics"];
  Words trailing{"resolved", "arm", "parameters"};
  if (std::ranges::count(leading, "lr") == 0) trailing.emplace_back("lr");
  if (mixes_types(result)) trailing.emplace_back("dtype");
  TextRows table{joined<std::string>({leading, {"seed", "status"}, metrics, trailing, {"run"}})};
  for (const Json& row : result["rows"]) {
    const auto cells = [&](Words keys) {
      for (std::string& key : keys) key = plain_cell(row, key);
      return keys;
    };
    const auto add_line = [&](const Json& seed, const char* status, const Words& values,
                              const std::string& run) {
      table.push_back(
          joined<std::string>({cells(leading), {seed.dump(), status}, values, cells(trailing), {run}}));
    };
    const Json& seeds = row["finished_seeds"];
    for (std::size_t i = 0; i < seeds.size(); ++i) {
      Words values;
      for (const std::string& metric : metrics) {
        const bool known = row.contains(metric) && row[metric]["seeds"].size() == seeds.size();
        values.push_back(known ? row[metric]["seeds"][i].dump() : "");
      }
      add_line(seeds[i], has_seed(row["collapsed_seeds"], seeds[i]) ? "collapsed" : "finished", values,
               row["runs"][i]);
    }
    for (std::size_t i = 0; i < row["diverged_seeds"].size(); ++i)
      add_line(row["diverged_seeds"][i], "diverged", Words(metrics.size()), row["diverged_runs"][i]);
  }
  return format_csv(table);
}

}  // namespace tacet::apps
