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

/// Ticks that are evenly spaced all get as many decimals as their spacing needs. Where any is in the tens of
/// thousands, thousands are written as k and millions as M.
std::string tick_label(double value, const std::vector<double>& ticks) {
  const char* sign = value < 0 ? "−" : "";
  const double size = std::abs(value);
  const double largest = std::max(std::abs(ticks.front()), std::abs(ticks.back()));
  if (largest >= 1e4 && size >= 1e3 && size < 1e12 && std::fmod(size, 100) == 0)
    return size < 1e6 ? fmt::format("{}{:g}k", sign, size / 1e3) : fmt::format("{}{:g}M", sign, size / 1e6);
  const double step = (ticks.back() - ticks.front()) / static_cast<double>(ticks.size() - 1);
  const bool is_even = ticks.size() > 2 && std::abs(ticks[1] - ticks[0] - step) < 1e-6 * step;
  if (is_even && step > 5e-5 && step < 1) {
    const auto decimals = static_cast<int>(std::ceil(-std::log10(step) - 1e-6));
    const std::string fixed = fmt::format("{:.{}f}", size, decimals);
    if (std::abs(std::stod(fixed) - size) < 1e-6 * step) return sign + fixed;
  }
  return fmt::format("{}{:g}", sign, size);
}

/// `ticks` must rise. One whose label would run into the last gets none.
void draw_x_axis(Canvas& canvas, const Axis& x, const std::vector<double>& ticks, const std::string& label,
                 double left, double right, double bottom) {
  double free_from = 0;
  for (const double tick : ticks) {
    canvas.path({{x(tick), plot_top}, {x(tick), bottom}}, "grid");
    const double half = label_width(tick_label(tick, ticks)) / 2;
    if (x(tick) - half < free_from) continue;
    canvas.text({x(tick), bottom + 12}, tick_label(tick, ticks), "middle");
    free_from = x(tick) + half + 6;
  }
  canvas.path({{left, bottom}, {right, bottom}}, "line thin");
  canvas.text({(left + right) / 2, bottom + 31}, label, "middle");
}

/// Upright or level, with a cap at each end.
void draw_bar(Canvas& canvas, Pixel from, Pixel to, const std::string& style) {
  const Pixel cap = from.y == to.y ? Pixel{0, 4} : Pixel{3, 0};
  if (from.x == to.x && from.y == to.y) return;
  canvas.path({from, to}, style);
  for (const Pixel& end : {from, to})
    canvas.path({{end.x - cap.x, end.y - cap.y}, {end.x + cap.x, end.y + cap.y}}, style);
}

void draw_series(Canvas& canvas, const Series& series, const Axis& x, const Axis& y, const Look& look,
                 bool has_bars) {
  std::vector<Pixel> line, ribbon, back;
  for (std::size_t i = 0; i < std::min(series.x.size(), series.y.size()); ++i) {
    if (!x.can_show(series.x[i]) || !y.can_show(series.y[i])) continue;
    line.push_back({x(series.x[i]), y(series.y[i])});
    if (series.mark != Series::Mark::line || series.x.size() == 1)
      canvas.mark(line.back(), look, fmt::format("{}: {:g}, {:g}", series.name, series.x[i], series.y[i]));
    if (i >= std::min(series.low.size(), series.high.size()) ||
        !std::isfinite(series.low[i] + series.high[i]))
      continue;
    ribbon.push_back({line.back().x, y(series.high[i])});
    back.push_back({line.back().x, y(series.low[i])});
    if (has_bars) draw_bar(canvas, ribbon.back(), back.back(), "line thin " + look.colour);
  }
  ribbon.insert(ribbon.end(), back.rbegin(), back.rend());
  if (!has_bars && !ribbon.empty()) canvas.path(ribbon, "ribbon " + look.colour);
  if (series.mark != Series::Mark::dots) canvas.line(line, look);
}

/// Lays the names out in as many columns as fit. Returns the furthest right that one may end, and the last
/// line's height.
Pixel draw_legend(Canvas& canvas, const std::vector<Series>& all, Palette& palette, double left, double top) {
  constexpr double sample = 30;
  double column = 0;
  for (const Series& series : all) column = std::max(column, sample + 16 + label_width(series.name));
  Pixel at{left, top};
  for (const Series& series : all) {
    if (series.name.empty()) continue;
    if (at.x > left && at.x + column > plot_width) at = {left, at.y + 18};
    const Look& look = palette.look_of(series.name);
    if (series.mark != Series::Mark::dots) canvas.line({at, {at.x + sample, at.y}}, look);
    if (series.mark != Series::Mark::line || series.x.size() == 1)
      canvas.mark({at.x + sample / 2, at.y}, look);
    canvas.text({at.x + sample + 5, at.y}, series.name);
    at.x += column;
  }
  return {left + column, at.y};
}

void draw_landmarks(Canvas& canvas, const LinePlot& plot, const Axis& x, double bottom) {
  for (const auto& [place, name] : plot.landmarks) {
    canvas.path({{x(place), plot_top}, {x(place), bottom}}, "line thin dashed");
    const bool fits_right = x(place) + label_width(name) < plot_right;
    canvas.text({x(place) + (fits_right ? 5 : -5), plot_top + 6}, name, fits_right ? "" : "end");
  }
}

/// Over a narrow range it would only space the ticks unevenly.
bool gains_by_log_scale(std::vector<double> values) {
  std::erase_if(values, [](double value) { return !std::isfinite(value) || value <= 0; });
  return !values.empty() && std::ranges::max(values) >= 3 * std::ranges::min(values);
}

std::vector<double> x_ticks_of(const LinePlot& plot, const Axis& x, const std::vector<double>& xs) {
  if (!plot.x_ticks.empty()) return plot.x_ticks;
  const auto is_fraction = [](double value) { return value != std::floor(value); };
  std::vector<double> ticks = x.ticks();
  if (std::ranges::none_of(xs, is_fraction)) std::erase_if(ticks, is_fraction);
  return ticks;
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
  for (const auto& landmark : plot.landmarks) xs.push_back(landmark.first);
  xs.insert(xs.end(), plot.x_ticks.begin(), plot.x_ticks.end());
  const bool log_x = plot.log_x && gains_by_log_scale(xs);
  const bool log_y = plot.log_y && gains_by_log_scale(ys);
  const Axis x(xs, log_x, left, plot_right);
  const Axis y(ys, log_y, bottom, plot_top + (plot.landmarks.empty() ? 0 : 12));
  Canvas canvas;
  const auto titled = [](const std::string& label, bool is_log) {
    return is_log ? label + ", log scale" : label;
  };
  draw_x_axis(canvas, x, x_ticks_of(plot, x, xs), titled(plot.x_label, log_x), left, plot_right, bottom);
  const std::vector<double> ticks = y.ticks();
  for (const double tick : ticks) {
    canvas.path({{left, y(tick)}, {plot_right, y(tick)}}, "grid");
    canvas.text({left - 6, y(tick)}, tick_label(tick, ticks), "end");
  }
  canvas.path({{left, plot_top}, {left, bottom}}, "line thin");
  draw_landmarks(canvas, plot, x, bottom);
  canvas.text({12, (plot_top + bottom) / 2}, titled(plot.y_label, log_y), "middle", -90);
  // Bars at the same x stand a little apart, so that each can be seen.
  const auto count = static_cast<double>(plot.series.size());
  const double apart = plot.has_bars ? std::min(4.0, 28 / count) : 0;
  double shift = -apart * (count - 1) / 2;
  for (const Series& series : plot.series) {
    draw_series(canvas, series, Axis(xs, log_x, left + shift, plot_right + shift), y,
                palette.look_of(series.name), plot.has_bars);
    shift += apart;
  }
  const Pixel end = draw_legend(canvas, plot.series, palette, 12, bottom + 54);
  return {plot.title, canvas.svg(plot.title, std::max(plot_width, end.x), end.y + 14), line_data(plot),
          plot.caption};
}

Figure draw(const DotPlot& plot, Palette& palette) {
  constexpr double row_height = 26;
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
  draw_x_axis(canvas, x, x.ticks(), plot.x_label, left, right, bottom);
  if (plot.marks_zero) canvas.path({{x(0), plot_top}, {x(0), bottom}}, "line thin dashed");
  for (std::size_t r = 0; r < plot.rows.size(); ++r) {
    const DotRow& row = plot.rows[r];
    const double y = plot_top + row_height * (static_cast<double>(r) + 0.5);
    canvas.text({left - 10, y}, row.label, "end");
    if (row.values.empty() || !std::isfinite(row.mean + row.low + row.high)) continue;
    const Look& look = palette.look_of(row.look_name.empty() ? row.label : row.look_name);
    draw_bar(canvas, {x(row.low), y}, {x(row.high), y}, "line " + look.colour);
    for (std::size_t i = 0; i < row.values.size(); ++i) {
      // Dots fan out from top to bottom, so that equal values can still be counted.
      const double fan = (static_cast<double>(i) + 0.5) / static_cast<double>(row.values.size()) - 0.5;
      if (x.can_show(row.values[i]))
        canvas.dot({x(row.values[i]), y + 18 * fan}, look.colour, fmt::format("{:g}", row.values[i]));
    }
    canvas.mark({x(row.mean), y}, look, fmt::format("mean {:g}", row.mean));
  }
  return {plot.title, canvas.svg(plot.title, right + 16, bottom + 44), dot_data(plot), plot.caption};
}

}  // namespace tacet::apps
