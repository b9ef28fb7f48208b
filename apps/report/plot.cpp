#include "apps/report/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "apps/report/canvas.h"

namespace tacet::apps {
namespace {

constexpr double plot_width = 560, plot_top = 34, plot_right = plot_width - 16;

void draw_x_axis(Canvas& canvas, const Axis& x, const std::string& label, double left, double right,
                 double bottom) {
  for (const double tick : x.ticks()) {
    canvas.path({{x(tick), plot_top}, {x(tick), bottom}}, "grid");
    canvas.text({x(tick), bottom + 12}, fmt::format("{:g}", tick), "middle");
  }
  canvas.text({(left + right) / 2, bottom + 30}, label, "middle");
}

void draw_series(Canvas& canvas, const Series& series, const Axis& x, const Axis& y,
                 const std::string& colour) {
  std::vector<Pixel> line, band, back;
  for (std::size_t i = 0; i < std::min(series.x.size(), series.y.size()); ++i) {
    if (!x.can_show(series.x[i]) || !y.can_show(series.y[i])) continue;
    line.push_back({x(series.x[i]), y(series.y[i])});
    if (series.mark != Series::Mark::line || series.x.size() == 1)
      canvas.dot(line.back(), colour, fmt::format("{:g}, {:g}", series.x[i], series.y[i]));
    if (i >= std::min(series.low.size(), series.high.size()) ||
        !std::isfinite(series.low[i] + series.high[i]))
      continue;
    band.push_back({line.back().x, y(series.high[i])});
    back.push_back({line.back().x, y(series.low[i])});
  }
  band.insert(band.end(), back.rbegin(), back.rend());
  if (!band.empty()) canvas.path(band, "band " + colour);
  if (series.mark != Series::Mark::dots) canvas.path(line, "line " + colour);
}

/// Lays the names out in as many lines as they need, and returns the last line's height.
double draw_legend(Canvas& canvas, const std::vector<Series>& all, double left, double top) {
  Pixel at{left, top};
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (all[i].name.empty()) continue;
    const double room = 40 + label_width(all[i].name);
    if (at.x > left && at.x + room > plot_width) at = {left, at.y + 18};
    if (all[i].mark == Series::Mark::dots) {
      canvas.dot({at.x + 9, at.y}, series_colour(i));
    } else {
      canvas.path({at, {at.x + 18, at.y}}, "line " + series_colour(i));
    }
    canvas.text({at.x + 24, at.y}, all[i].name);
    at.x += room;
  }
  return at.y;
}

double widest_label(const std::vector<std::string>& labels) {
  double widest = 0;
  for (const std::string& label : labels) widest = std::max(widest, label_width(label));
  return widest;
}

/// One path for each shade, with a row's equal neighbours merged, keeps a large map small.
void draw_cells(Canvas& canvas, const HeatMap& map, double largest, Pixel corner, double cell) {
  constexpr double shades = 32;
  const auto shade = [&](std::size_t i) {
    return std::isfinite(map.values[i]) && largest > 0 ? std::lround(shades * map.values[i] / largest) : 0;
  };
  std::map<long, std::string> paths;
  for (std::size_t i = 0, run = 1; i < map.values.size(); i += run) {
    run = 1;
    while ((i + run) % map.columns != 0 && i + run < map.values.size() && shade(i + run) == shade(i)) ++run;
    if (shade(i) != 0)
      paths[shade(i)] += fmt::format("M{0} {1}h{2}v1h-{2}z", i % map.columns, i / map.columns, run);
  }
  canvas.shape(fmt::format(
      R"svg(<g transform="translate({:.1f} {:.1f}) scale({:g})" shape-rendering="crispEdges">)svg", corner.x,
      corner.y, cell));
  for (const auto& [level, steps] : paths) {
    canvas.shape(fmt::format(R"(<path d="{}" style="fill:{}" opacity="{:.3f}"/>)", steps,
                             level > 0 ? "#1f77e0" : "#e0401f",
                             static_cast<double>(std::abs(level)) / shades));
  }
  canvas.shape("</g>");
}

}  // namespace

std::string draw(const LinePlot& plot) {
  constexpr double left = 72, bottom = 280;
  std::vector<double> xs, ys;
  for (const Series& series : plot.series) {
    xs.insert(xs.end(), series.x.begin(), series.x.end());
    for (const auto* part : {&series.y, &series.low, &series.high})
      ys.insert(ys.end(), part->begin(), part->end());
  }
  const Axis x(xs, plot.log_x, left, plot_right), y(ys, plot.log_y, bottom, plot_top);
  Canvas canvas;
  draw_x_axis(canvas, x, plot.x_label, left, plot_right, bottom);
  for (const double tick : y.ticks()) {
    canvas.path({{left, y(tick)}, {plot_right, y(tick)}}, "grid");
    canvas.text({left - 6, y(tick)}, fmt::format("{:g}", tick), "end");
  }
  canvas.text({12, (plot_top + bottom) / 2}, plot.y_label, "middle", -90);
  for (std::size_t i = 0; i < plot.series.size(); ++i)
    draw_series(canvas, plot.series[i], x, y, series_colour(i));
  const double last_line = draw_legend(canvas, plot.series, 12, bottom + 52);
  return canvas.svg(plot.title, plot_width, last_line + 14);
}

std::string draw(const DotPlot& plot) {
  constexpr double row_height = 34;
  std::vector<double> xs;
  std::vector<std::string> labels;
  for (const DotRow& row : plot.rows) {
    xs.insert(xs.end(), row.values.begin(), row.values.end());
    // The interval of two seeds is so wide that it would squeeze the dots together, so it may be cut off.
    if (row.values.size() > 2 && std::isfinite(row.low + row.high)) xs.insert(xs.end(), {row.low, row.high});
    labels.push_back(row.label);
  }
  const double left = widest_label(labels) + 20, right = std::max(plot_right, left + 300);
  const double bottom = plot_top + row_height * static_cast<double>(plot.rows.size());
  const Axis x(xs, false, left, right);
  Canvas canvas;
  draw_x_axis(canvas, x, plot.x_label, left, right, bottom);
  for (std::size_t r = 0; r < plot.rows.size(); ++r) {
    const DotRow& row = plot.rows[r];
    const double y = plot_top + row_height * (static_cast<double>(r) + 0.5);
    canvas.text({left - 10, y}, row.label, "end");
    if (row.values.empty() || !std::isfinite(row.mean + row.low + row.high)) continue;
    canvas.path({{x(row.low), y - 12}, {x(row.high), y - 12}, {x(row.high), y + 12}, {x(row.low), y + 12}},
                "band " + series_colour(r));
    canvas.path({{x(row.mean), y - 12}, {x(row.mean), y + 12}}, "line");
    for (std::size_t i = 0; i < row.values.size(); ++i) {
      // Dots fan out from top to bottom, so that equal values can still be counted.
      const double fan = (static_cast<double>(i) + 0.5) / static_cast<double>(row.values.size()) - 0.5;
      if (x.can_show(row.values[i]))
        canvas.dot({x(row.values[i]), y + 22 * fan}, series_colour(r), fmt::format("{:g}", row.values[i]));
    }
  }
  return canvas.svg(plot.title, right + 16, bottom + 44);
}

std::string draw(const HeatMap& map) {
  Canvas canvas;
  if (map.columns == 0) return canvas.svg(map.title, 0, plot_top);
  const std::size_t rows = (map.values.size() + map.columns - 1) / map.columns;
  const bool labelled = !map.row_labels.empty() || !map.column_labels.empty();
  const double cell =
      std::clamp(240 / static_cast<double>(std::max(rows, map.columns)), labelled ? 11.0 : 1.0, 28.0);
  const Pixel corner{widest_label(map.row_labels) + 12, plot_top};
  const double right = corner.x + cell * static_cast<double>(map.columns);
  const double bottom = corner.y + cell * static_cast<double>(rows);
  double largest = 0;
  for (const double value : map.values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;

  draw_cells(canvas, map, largest, corner, cell);
  canvas.path({corner, {right, corner.y}, {right, bottom}, {corner.x, bottom}, corner}, "grid");
  const auto centre = [&](std::size_t i) { return cell * (static_cast<double>(i) + 0.5); };
  for (std::size_t i = 0; i < map.row_labels.size(); ++i)
    canvas.text({corner.x - 4, corner.y + centre(i)}, map.row_labels[i], "small end");
  const double tallest = widest_label(map.column_labels);
  const bool upright = tallest <= cell;
  for (std::size_t i = 0; i < map.column_labels.size(); ++i) {
    canvas.text({corner.x + centre(i), bottom + (upright ? 8 : 4)}, map.column_labels[i],
                upright ? "small middle" : "small end", upright ? 0 : -90);
  }
  const double foot = bottom + tallest + 20;
  canvas.text({corner.x, foot}, fmt::format("full colour: {:.3g}", largest), "small");
  return canvas.svg(map.title, std::max(right + 8, corner.x + 120), foot + 12);
}

}  // namespace tacet::apps
