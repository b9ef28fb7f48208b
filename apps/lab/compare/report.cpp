// The result of a comparison as a page.
#include <algorithm>

#include "apps/lab/compare/display.h"
#include "apps/lab/compare/statistics.h"
#include "apps/report/json_files.h"

namespace tacet::apps {
namespace {

std::string direction_text(const Json& result, const std::string& metric) {
  const std::string better = result["about_metrics"][metric]["better"];
  return better == "neither" ? "" : fmt::format(" ({} is better)", better);
}

DotRow dots_of(const Json& row, const Json& found) {
  return {row["label"],  found["seeds"].get<std::vector<double>>(),
          found["mean"], found["low"],
          found["high"], row["attention"]};
}

/// The mean over seeds, shaded from the lowest seed to the highest.
Series learning_curve(const Json& row, const std::string& metric) {
  std::map<double, std::vector<double>> by_step;
  for (const std::string folder : row["runs"]) {
    for (const Json& point : read_steps(folder + "/metrics.jsonl")) {
      const std::string key =
          metric == "hidden_future_loss" && !point.contains(metric) ? "valid_loss" : metric;
      if (point.contains(key)) by_step[point["step"]].push_back(point[key]);
    }
  }
  Series curve{.name = row["label"], .mark = Series::Mark::both};
  for (const auto& [step, values] : by_step) {
    curve.x.push_back(step);
    curve.y.push_back(Interval::of(values).mean);
    curve.low.push_back(*std::min_element(values.begin(), values.end()));
    curve.high.push_back(*std::max_element(values.begin(), values.end()));
  }
  return curve;
}

/// One plot for each setting of the swept flags, with `series_of` each of its rows.
std::vector<LinePlot> plot_by_setting(const Json& rows, const LinePlot& empty,
                                      const std::function<Series(const Json&)>& series_of) {
  std::vector<LinePlot> plots;
  for (const Json& row : rows) {
    const std::string attention = row["attention"];
    if (row["attention"] == rows[0]["attention"])
      plots.emplace_back(empty).title += row["label"].get<std::string>().substr(attention.size());
    plots.back().series.emplace_back(series_of(row)).name = attention;
  }
  return plots;
}

std::vector<LinePlot> learning_curves(const Json& result) {
  const Json& metrics = result["metrics"];
  const auto is_reported = [&](const char* name) {
    return std::count(metrics.begin(), metrics.end(), name) > 0;
  };
  std::string metric = is_reported("train_loss") ? "train_loss" : "valid_loss";
  if (is_reported("hidden_future_loss")) metric = "hidden_future_loss";
  const LinePlot empty{.title = "Learning curves",
                       .x_label = "step (measured at the dots; shading: lowest to highest seed)",
                       .y_label = metric,
                       .log_y = true};
  return plot_by_setting(result["rows"], empty, [&](const Json& row) { return learning_curve(row, metric); });
}

/// In the longest windows that were measured.
std::vector<LinePlot> position_curves(const Json& result) {
  if (result["eval_lengths"].empty()) return {};
  const Index length = std::ranges::max(result["eval_lengths"].get<std::vector<Index>>());
  const std::string metric = fmt::format("loss_at_{}", length);
  const LinePlot empty{fmt::format("Loss by position, in windows of {}", length),
                       "position (shading: lowest to highest seed)", "loss"};
  return plot_by_setting(result["rows"], empty, [&](const Json& row) {
    if (!row.contains(metric) || !row[metric].contains("by_position")) return Series();
    const Json& found = row[metric]["by_position"];
    return Series{"", found["position"], found["mean"], found["lowest"], found["highest"]};
  });
}

/// If one flag was swept, over numbers.
std::vector<LinePlot> sweep_curves(const Json& result) {
  if (result["swept"].size() != 1) return {};
  const std::string flag = result["swept"][0];
  const std::string metric = result["metric"];
  LinePlot plot{
      .title = metric + " against " + flag, .x_label = flag, .y_label = metric, .log_x = flag == "lr"};
  for (const Json& row : result["rows"]) {
    if (!row[flag].is_number()) return {};
    auto series = std::ranges::find(plot.series, row["attention"].get<std::string>(), &Series::name);
    if (series == plot.series.end())
      series = plot.series.insert(series, {.name = row["attention"], .mark = Series::Mark::both});
    if (!row.contains(metric)) continue;
    series->x.push_back(row[flag]);
    series->y.push_back(row[metric]["mean"]);
  }
  return {plot};
}

std::vector<Figure> further_figures(const Json& result, Palette& palette) {
  const Headline headline(result);
  std::vector<Figure> figures{draw(seed_dots(result, headline.rows, headline.metric), palette)};
  for (const std::string& metric : further_metrics(result))
    figures.push_back(draw(seed_dots(result, headline.rows, metric), palette));
  for (const auto& plots : {position_curves(result), sweep_curves(result), learning_curves(result)}) {
    for (const LinePlot& plot : plots) figures.push_back(draw(plot, palette));
  }
  for (const Json& row : result["rows"]) {
    const std::string stem = row["runs"].empty() ? "" : row["runs"][0].get<std::string>() + "/trajectory";
    if (!internal::path_exists(stem + ".svg")) continue;
    const std::string data = internal::path_exists(stem + ".csv") ? internal::read_file(stem + ".csv") : "";
    figures.push_back(
        {"trajectory " + row["label"].get<std::string>(), internal::read_file(stem + ".svg"), data});
  }
  return figures;
}

/// A dot for each seed's difference from the baseline.
DotPlot difference_dots(const Json& result, const Json& rows, const std::string& metric) {
  DotPlot plot{.title = fmt::format("{}, less that of {}{}", metric, rows[0]["attention"].get<std::string>(),
                                    direction_text(result, metric)),
               .x_label = "a dot for each seed; the mean in its 95% interval, uncorrected",
               .marks_zero = true};
  for (const Json& row : rows) {
    if (row.contains(metric) && row[metric].contains("difference"))
      plot.rows.push_back(dots_of(row, row[metric]["difference"]));
  }
  return plot;
}

}  // namespace

DotPlot seed_dots(const Json& result, const Json& rows, const std::string& metric) {
  DotPlot plot{metric + direction_text(result, metric), "a dot for each seed; the mean in its 95% interval"};
  for (const Json& row : rows)
    plot.rows.push_back(row.contains(metric) ? dots_of(row, row[metric]) : DotRow{row["label"]});
  return plot;
}

void add_comparison(Page& page, const Json& result) {
  constexpr std::size_t most_open_rows = 8;
  const Headline headline(result);
  for (const Json& row : result["rows"])
    page.palette().colour_of(row["attention"]);  // the variants choose first
  page.answer(comparison_answer(result));
  if (const DotPlot differences = difference_dots(result, headline.rows, headline.metric);
      !differences.rows.empty())
    page.figures({draw(differences, page.palette())});
  page.paragraph(comparison_basis(result));
  for (const std::string& line : comparison_notes(result)) page.paragraph(line);

  const auto add_main_tables = [&] {
    page.table(metric_table(headline.rows, headline.metric, Columns::ranks));
    for (const std::string& metric : further_metrics(result))
      page.table(metric_table(headline.rows, metric, Columns::verdicts));
  };
  if (headline.rows.size() > most_open_rows) {
    page.fold("The table", add_main_tables);
  } else {
    add_main_tables();
  }
  page.figures(further_figures(result, page.palette()));
  page.fold("Every metric of every row, without verdicts", [&] {
    for (const std::string metric : result["metrics"])
      page.table(metric_table(result["rows"], metric, Columns::differences));
  });
  page.code(result["command"].get<std::string>());
  page.paragraph(
      fmt::format("On one seed, every variant has the same data in the same order, and the same start for "
                  "the weights that it shares with the others. "
                  "The intervals cover the luck of seeds alone, for this model, data and schedule. "
                  "Step times are those of runs side by side, and only a rough guide. Hardware: {}.",
                  result["hardware"].get<std::string>()));
}

}  // namespace tacet::apps
