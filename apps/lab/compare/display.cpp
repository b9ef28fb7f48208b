#include "apps/lab/compare/display.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "apps/lab/compare/statistics.h"
#include "apps/lab/compare/summary.h"
#include "apps/report/csv.h"
#include "apps/report/table.h"
#include "engine/check.h"
#include "engine/io/files.h"

namespace tacet::apps {
namespace {

using TextRows = std::vector<Words>;

/// The ranking metric, and those that belong beside it.
Words main_metrics(const Json& result) {
  Words shown{result["metric"]};
  const bool leaks = shown[0] == "hidden_future_loss";
  for (const char* name : {"valid_loss", leaks ? "test_hidden_future_loss" : "test_loss", "hallucination",
                           "mass_unanswerable", "error_ratio"}) {
    if (name != shown[0] && std::count(result["metrics"].begin(), result["metrics"].end(), name) > 0)
      shown.emplace_back(name);
  }
  return shown;
}

std::string interval_cell(const Json& found) {
  if (found["seeds"].size() < 2) return "";
  return fmt::format("[{}, {}]", format_figure(found["low"]), format_figure(found["high"]));
}

std::string mean_cell(const Json& row, const std::string& metric) {
  return row.contains(metric) ? format_figure(row[metric]["mean"]) : "-";
}

/// "mean ± reach", and the verdict.
Words difference_cells(const Json& found) {
  if (!found.contains("difference")) return {"", ""};
  const Json& difference = found["difference"];
  const double mean = difference["mean"], high = difference["high"];
  const std::string size = (mean >= 0 ? "+" : "") + format_figure(mean);
  if (difference["seeds"].size() < 2) return {size, "no clear difference (one seed)"};
  return {size + " ± " + format_figure(high - mean), difference["verdict"]};
}

/// The ranking metric's table also has the ranks and the costs.
TextRows metric_table(const Json& rows, const std::string& metric, bool ranking) {
  TextRows table{
      {"attention", metric, "95% interval", "against " + rows[0]["attention"].get<std::string>(), ""}};
  if (ranking) table[0].insert(table[0].end(), {"rank", "ms/step", "peak MiB"});
  for (const Json& row : rows) {
    Words& line = table.emplace_back(Words{row["label"], mean_cell(row, metric)});
    if (!row.contains(metric)) {
      line.emplace_back(row["diverged"] > 0 ? "diverged" : "not yet run");
      continue;
    }
    line.push_back(interval_cell(row[metric]));
    for (const std::string& cell : difference_cells(row[metric])) line.push_back(cell);
    if (ranking)
      line.insert(line.end(),
                  {row["rank"].dump(), mean_cell(row, "ms_per_step"), mean_cell(row, "peak_mib")});
  }
  return table;
}

bool has_seed(const Json& seeds, const Json& seed) {
  return std::count(seeds.begin(), seeds.end(), seed) > 0;
}

Words comparison_notes(const Json& result) {
  const std::string metric = result["metric"];
  Words notes;
  if (metric == "hidden_future_loss") {
    notes.emplace_back(
        "Where valid_loss differs from hidden_future_loss the model reads the future, and valid_loss is not "
        "a real loss. So the ranking is by hidden_future_loss.");
  }
  for (const Json& row : result["rows"]) {
    const auto add = [&](const char* count, const std::string& what) {
      if (row[count] > 0)
        notes.push_back(fmt::format("{}: {} of {} seeds {}", row["label"].get<std::string>(),
                                    row[count].dump(), result["seeds"].dump(), what));
    };
    Words collapsed, diverged;
    for (std::size_t i = 0; i < row["finished_seeds"].size(); ++i) {
      const Json& seed = row["finished_seeds"][i];
      if (has_seed(row["collapsed_seeds"], seed))
        collapsed.push_back(fmt::format("{} (seed {})", format_figure(row[metric]["seeds"][i]), seed.dump()));
    }
    for (const Json& seed : row["diverged_seeds"]) diverged.push_back(seed.dump());
    add("collapsed", fmt::format("collapsed, and count in the mean: {} {}", metric, listed(collapsed)));
    add("diverged", fmt::format("diverged, and are not in the mean: seed {}", listed(diverged)));
    add("pending", "have not finished yet");
    for (const std::string warning : row["warnings"]) {
      if (warning.find("reads the future") == std::string::npos)  // said once, above
        notes.push_back(row["label"].get<std::string>() + ": " + warning);
    }
  }
  return notes;
}

/// The mean over seeds, in a band from the lowest seed to the highest.
Series learning_curve(const Json& row, const std::string& metric) {
  std::map<double, std::vector<double>> by_step;
  for (const std::string folder : row["runs"]) {
    if (!internal::path_exists(folder + "/metrics.jsonl")) continue;
    for (const std::string& line : split(internal::read_file(folder + "/metrics.jsonl"), '\n')) {
      const Json point = Json::parse(line, nullptr, false);
      const std::string key =
          metric == "hidden_future_loss" && !point.contains(metric) ? "valid_loss" : metric;
      if (point.contains("step") && point.contains(key)) by_step[point["step"]].push_back(point[key]);
    }
  }
  Series curve{.name = row["label"], .mark = by_step.size() < 12 ? Series::Mark::both : Series::Mark::line};
  for (const auto& [step, values] : by_step) {
    curve.x.push_back(step);
    curve.y.push_back(Interval::of(values).mean);
    curve.low.push_back(*std::min_element(values.begin(), values.end()));
    curve.high.push_back(*std::max_element(values.begin(), values.end()));
  }
  return curve;
}

/// One plot for each setting of the swept flags.
Words draw_learning_curves(const Json& result) {
  const std::string ranking = result["metric"], metric = ranking.ends_with("_loss") ? ranking : "train_loss";
  std::vector<LinePlot> plots;
  for (const Json& row : result["rows"]) {
    const std::string attention = row["attention"];
    const std::string setting = row["label"].get<std::string>().substr(attention.size());
    if (attention == result["rows"][0]["attention"])
      plots.push_back({.title = "Learning curves" + setting,
                       .x_label = "step (bands: lowest to highest seed)",
                       .y_label = metric,
                       .log_y = true});
    plots.back().series.push_back(learning_curve(row, metric));
    plots.back().series.back().name = attention;
  }
  Words pictures;
  for (const LinePlot& plot : plots) pictures.push_back(draw(plot));
  return pictures;
}

LinePlot sweep_plot(const Json& result, const std::string& flag) {
  const std::string metric = result["metric"];
  LinePlot plot{
      .title = metric + " against " + flag, .x_label = flag, .y_label = metric, .log_x = flag == "lr"};
  for (const Json& row : result["rows"]) {
    auto series = std::find_if(plot.series.begin(), plot.series.end(),
                               [&](const Series& s) { return row["attention"] == s.name; });
    if (series == plot.series.end())
      series = plot.series.insert(series, {.name = row["attention"], .mark = Series::Mark::both});
    if (row.contains(metric)) {
      series->x.push_back(row[flag]);
      series->y.push_back(row[metric]["mean"]);
    }
  }
  return plot;
}

Words draw_comparison(const Json& result) {
  Words pictures;
  for (const std::string& metric : main_metrics(result)) pictures.push_back(draw(seed_dots(result, metric)));
  const bool sweeps_one_number =
      result["swept"].size() == 1 && std::ranges::all_of(result["rows"], [&](const Json& row) {
        return row[result["swept"][0].get<std::string>()].is_number();
      });
  if (sweeps_one_number) pictures.push_back(draw(sweep_plot(result, result["swept"][0])));
  for (const std::string& picture : draw_learning_curves(result)) pictures.push_back(picture);
  for (const Json& row : result["rows"]) {
    const std::string path = row["runs"].empty() ? "" : row["runs"][0].get<std::string>() + "/trajectory.svg";
    if (internal::path_exists(path)) pictures.push_back(internal::read_file(path));
  }
  return pictures;
}

constexpr const char* best_rates_title = "Each variant at its best rate, chosen on validation:";

}  // namespace

std::string format_figure(double value) {
  const double size = std::abs(value);
  if (size >= 1e6) return fmt::format("{:.3g}", value);
  return fmt::format("{:.{}f}", value, size < 10 ? 4 : size < 100 ? 2 : size < 1000 ? 1 : 0);
}

DotPlot seed_dots(const Json& result, const std::string& metric) {
  const int direction = better_direction(metric);
  DotPlot plot{metric + (direction > 0   ? " (higher is better)"
                         : direction < 0 ? " (lower is better)"
                                         : ""),
               "a dot for each seed; the mean in its 95% interval"};
  for (const Json& row : result["rows"]) {
    DotRow& dots = plot.rows.emplace_back(DotRow{row["label"]});
    if (!row.contains(metric)) continue;
    const Json& found = row[metric];
    dots = {dots.label, found["seeds"].get<std::vector<double>>(), found["mean"], found["low"],
            found["high"]};
  }
  return plot;
}

std::string comparison_text(const Json& result) {
  const std::string ranking = result["metric"];
  Words blocks;
  for (const std::string& metric : main_metrics(result))
    blocks.push_back(format_table(metric_table(result["rows"], metric, metric == ranking)));
  if (result.contains("best_rates"))
    blocks.push_back(fmt::format("{}\n{}", best_rates_title,
                                 format_table(metric_table(result["best_rates"], ranking, true))));
  if (const Words notes = comparison_notes(result); !notes.empty())
    blocks.push_back(listed(notes, "\n") + '\n');
  return listed(blocks, "\n");
}

std::string comparison_csv(const Json& result) {
  TextRows table{{"attention"}};
  for (const Json& flag : result["swept"]) table[0].push_back(flag);
  table[0].insert(table[0].end(), {"seed", "status"});
  for (const Json& metric : result["metrics"]) table[0].push_back(metric);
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
    }
    for (const Json& seed : row["diverged_seeds"]) {
      add_line(seed, "diverged");
      table.back().resize(table[0].size());
    }
  }
  return format_csv(table);
}

void add_comparison(Page& page, const Json& result, bool every_metric) {
  const std::string ranking = result["metric"];
  page.code(result["command"].get<std::string>());
  page.paragraph(
      fmt::format("Seeds: {}. Hardware: {}.", result["seeds"].dump(), result["hardware"].get<std::string>()));
  page.table(metric_table(result["rows"], ranking, true));
  if (result.contains("best_rates")) {
    page.paragraph(best_rates_title);
    page.table(metric_table(result["best_rates"], ranking, true));
  }
  for (const std::string& line : comparison_notes(result)) page.paragraph(line);
  page.figures(draw_comparison(result));
  if (!every_metric) return;
  page.heading("The other metrics");
  for (const std::string metric : result["metrics"]) {
    if (metric != ranking) page.table(metric_table(result["rows"], metric, false));
  }
}

}  // namespace tacet::apps
