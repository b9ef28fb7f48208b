#include "apps/report/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/report/canvas.h"
#include "apps/report/table.h"

namespace tacet::apps {
namespace {

constexpr double plot_width = 560, plot_right = plot_width - 16;

/// 1, 2 or 5 times a power of ten, so that about five fit in `span`.
double round_tick_step(double span) {
  const double unit = std::pow(10.0, std::floor(std::log10(span / 5))), ratio = span / 5 / unit;
  return unit * (ratio < 1.5 ? 1 : ratio < 3.5 ? 2 : ratio < 7.5 ? 5 : 10);
}

std::vector<double> even_ticks(double low, double high) {
  const double step = round_tick_step(high - low), first = std::ceil(low / step);
  std::vector<double> ticks;
  // Adding 0 turns −0 into 0.
  for (int i = 0; i < 12 && (first + i) * step <= high; ++i) ticks.push_back((first + i) * step + 0.0);
  return ticks;
}

/// Turns values into pixels. It spans the values that it is given, between the pixels `from` and `to`.
class Axis {
 public:
  Axis(const std::vector<double>& values, bool logarithmic, double from, double to)
      : logarithmic_(logarithmic), from_(from), to_(to) {
    std::vector<double> shown;
    for (const double value : values) {
      if (can_show(value)) shown.push_back(scaled(value));
    }
    if (shown.empty()) return;
    low_ = *std::min_element(shown.begin(), shown.end());
    high_ = *std::max_element(shown.begin(), shown.end());
    const double size = std::max(std::abs(low_), std::abs(high_));
    const double margin = high_ - low_ > 1e-6 * size ? 0.04 * (high_ - low_) : std::max(0.05 * size, 0.01);
    low_ -= margin;
    high_ += margin;
  }

  bool can_show(double value) const { return std::isfinite(value) && (!logarithmic_ || value > 0); }

  /// A value beyond the axis lands on its end.
  double operator()(double value) const {
    return from_ + (to_ - from_) * std::clamp((scaled(value) - low_) / (high_ - low_), 0.0, 1.0);
  }

  /// Round numbers to label.
  std::vector<double> ticks() const {
    if (!logarithmic_) return even_ticks(low_, high_);
    const double decades = high_ - low_;
    if (decades < 1) return even_ticks(std::pow(10.0, low_), std::pow(10.0, high_));
    std::vector<double> ticks;
    const int stride = static_cast<int>(std::ceil(decades / 7));
    for (int power = static_cast<int>(std::floor(low_)); power <= high_; power += stride) {
      for (const double factor : {1, 2, 5}) {
        const double place = power + std::log10(factor);
        if (place >= low_ && place <= high_ && (factor == 1 || decades < 3))
          ticks.push_back(factor * std::pow(10.0, power));
      }
    }
    return ticks;
  }

 private:
  double scaled(double value) const { return logarithmic_ ? std::log10(std::max(value, 1e-300)) : value; }

  bool logarithmic_;
  double from_, to_, low_ = 0, high_ = 1;  // `low_` and `high_` are scaled
};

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
  std::vector<Pixel> line, ribbon, back;
  for (std::size_t i = 0; i < std::min(series.x.size(), series.y.size()); ++i) {
    if (!x.can_show(series.x[i]) || !y.can_show(series.y[i])) continue;
    line.push_back({x(series.x[i]), y(series.y[i])});
    if (series.mark != Series::Mark::line || series.x.size() == 1)
      canvas.dot(line.back(), colour, fmt::format("{:g}, {:g}", series.x[i], series.y[i]));
    if (i >= std::min(series.low.size(), series.high.size()) ||
        !std::isfinite(series.low[i] + series.high[i]))
      continue;
    ribbon.push_back({line.back().x, y(series.high[i])});
    back.push_back({line.back().x, y(series.low[i])});
  }
  ribbon.insert(ribbon.end(), back.rbegin(), back.rend());
  if (!ribbon.empty()) canvas.path(ribbon, "ribbon " + colour);
  if (series.mark != Series::Mark::dots) canvas.path(line, "line " + colour);
}

/// Lays the names out in as many lines as they need. Returns the furthest right that one ends, and the last
/// line's height.
Pixel draw_legend(Canvas& canvas, const std::vector<Series>& all, Palette& palette, double left, double top) {
  Pixel at{left, top};
  double right = left;
  for (const Series& series : all) {
    if (series.name.empty()) continue;
    const double room = 40 + label_width(series.name);
    if (at.x > left && at.x + room > plot_width) at = {left, at.y + 18};
    if (series.mark == Series::Mark::dots) {
      canvas.dot({at.x + 9, at.y}, palette.colour_of(series.name));
    } else {
      canvas.path({at, {at.x + 18, at.y}}, "line " + palette.colour_of(series.name));
    }
    canvas.text({at.x + 24, at.y}, series.name);
    at.x += room;
    right = std::max(right, at.x);
  }
  return {right, at.y};
}

std::string line_data(const LinePlot& plot) {
  std::vector<std::vector<std::string>> table{{"series", plot.x_label, plot.y_label, "low", "high"}};
  for (const Series& series : plot.series) {
    for (std::size_t i = 0; i < std::min(series.x.size(), series.y.size()); ++i) {
      const auto cell = [i](const std::vector<double>& values) {
        return i < values.size() ? csv_number(values[i]) : "";
      };
      table.push_back({series.name, cell(series.x), cell(series.y), cell(series.low), cell(series.high)});
    }
  }
  return format_csv(table);
}

std::string dot_data(const DotPlot& plot) {
  std::vector<std::vector<std::string>> table{{"row", "value", "mean", "low", "high"}};
  for (const DotRow& row : plot.rows) {
    for (const double value : row.values)
      table.push_back(
          {row.label, csv_number(value), csv_number(row.mean), csv_number(row.low), csv_number(row.high)});
  }
  return format_csv(table);
}

}  // namespace

Figure draw(const LinePlot& plot, Palette& palette) {
  constexpr double left = 72, bottom = 280;
  std::vector<double> xs, ys;
  for (const Series& series : plot.series) {
    xs.insert(xs.end(), series.x.begin(), series.x.end());
    for (const auto* part : {&series.y, &series.low, &series.high})
      ys.insert(ys.end(), part->begin(), part->end());
  }
  const Axis x(xs, plot.log_x, left, plot_right), y(ys, plot.log_y, bottom, plot_top);
  Canvas canvas;
  const auto titled = [](const std::string& label, bool is_log) {
    return is_log ? label + ", log scale" : label;
  };
  draw_x_axis(canvas, x, titled(plot.x_label, plot.log_x), left, plot_right, bottom);
  for (const double tick : y.ticks()) {
    canvas.path({{left, y(tick)}, {plot_right, y(tick)}}, "grid");
    canvas.text({left - 6, y(tick)}, fmt::format("{:g}", tick), "end");
  }
  canvas.text({12, (plot_top + bottom) / 2}, titled(plot.y_label, plot.log_y), "middle", -90);
  for (const Series& series : plot.series) draw_series(canvas, series, x, y, palette.colour_of(series.name));
  const Pixel end = draw_legend(canvas, plot.series, palette, 12, bottom + 52);
  return {plot.title, canvas.svg(plot.title, std::max(plot_width, end.x), end.y + 14), line_data(plot)};
}

Figure draw(const DotPlot& plot, Palette& palette) {
  constexpr double row_height = 34;
  std::vector<double> xs;
  std::vector<std::string> labels;
  for (const DotRow& row : plot.rows) {
    xs.insert(xs.end(), row.values.begin(), row.values.end());
    if (!row.values.empty() && std::isfinite(row.low + row.high)) xs.insert(xs.end(), {row.low, row.high});
    labels.push_back(row.label);
  }
  if (plot.marks_zero) xs.push_back(0);
  const double left = widest_label(labels) + 20;
  const double right = std::max(plot_right, left + std::max(300.0, label_width(plot.x_label)));
  const double bottom = plot_top + row_height * static_cast<double>(plot.rows.size());
  const Axis x(xs, false, left, right);
  Canvas canvas;
  draw_x_axis(canvas, x, plot.x_label, left, right, bottom);
  if (plot.marks_zero) canvas.path({{x(0), plot_top}, {x(0), bottom}}, "line zero");
  for (std::size_t r = 0; r < plot.rows.size(); ++r) {
    const DotRow& row = plot.rows[r];
    const double y = plot_top + row_height * (static_cast<double>(r) + 0.5);
    canvas.text({left - 10, y}, row.label, "end");
    if (row.values.empty() || !std::isfinite(row.mean + row.low + row.high)) continue;
    const std::string& colour = palette.colour_of(row.colour_name.empty() ? row.label : row.colour_name);
    canvas.path({{x(row.low), y - 12}, {x(row.high), y - 12}, {x(row.high), y + 12}, {x(row.low), y + 12}},
                "ribbon " + colour);
    canvas.path({{x(row.mean), y - 12}, {x(row.mean), y + 12}}, "line");
    for (std::size_t i = 0; i < row.values.size(); ++i) {
      // Dots fan out from top to bottom, so that equal values can still be counted.
      const double fan = (static_cast<double>(i) + 0.5) / static_cast<double>(row.values.size()) - 0.5;
      if (x.can_show(row.values[i]))
        canvas.dot({x(row.values[i]), y + 22 * fan}, colour, fmt::format("{:g}", row.values[i]));
    }
  }
  return {plot.title, canvas.svg(plot.title, right + 16, bottom + 44), dot_data(plot)};
}

}  // namespace tacet::apps
