#include "apps/report/heat_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/report/canvas.h"
#include "apps/report/table.h"

namespace tacet::apps {
namespace {

constexpr int map_shades = 32;
constexpr int hidden_shade = map_shades + 1;

/// From −map_shades to map_shades. Only an exact zero gets 0.
int shade_of(const HeatMap& map, double value) {
  if (std::isnan(value)) return hidden_shade;
  const double share = std::min(std::abs(value) / map.full, 1.0);
  const auto shade = static_cast<int>(std::ceil(map_shades * (map.square_root ? std::sqrt(share) : share)));
  return value < 0 ? -shade : shade;
}

std::string shaded_path(const std::string& steps, int shade) {
  if (shade == hidden_shade) return fmt::format(R"(<path d="{}" class="unseen"/>)", steps);
  constexpr double faintest = 0.08;  // the least weight must not look like none
  const double opacity = faintest + (1 - faintest) * std::abs(shade) / map_shades;
  return fmt::format(R"(<path d="{}" style="fill:{}" opacity="{:.3f}"/>)", steps,
                     shade > 0 ? "#1f77e0" : "#d55e00", shade == 0 ? 0 : opacity);
}

std::string box(Pixel corner, double width, double height) {
  return fmt::format("M{:.1f} {:.1f}h{:.1f}v{:.1f}h{:.1f}z", corner.x, corner.y, width, height, -width);
}

/// One path for each shade, with a row's equal neighbours merged, keeps a large map small.
void draw_cells(Canvas& canvas, const HeatMap& map, Pixel corner, double cell) {
  const auto shade = [&](std::size_t i) { return shade_of(map, map.values[i]); };
  std::map<int, std::string> paths;
  for (std::size_t i = 0, run = 1; i < map.values.size(); i += run) {
    run = 1;
    while ((i + run) % map.columns != 0 && i + run < map.values.size() && shade(i + run) == shade(i)) ++run;
    if (shade(i) != 0)
      paths[shade(i)] += fmt::format("M{0} {1}h{2}v1h-{2}z", i % map.columns, i / map.columns, run);
  }
  canvas.shape(fmt::format(
      R"svg(<g transform="translate({:.1f} {:.1f}) scale({:g})" shape-rendering="crispEdges">)svg", corner.x,
      corner.y, cell));
  for (const auto& [level, steps] : paths) canvas.shape(shaded_path(steps, level));
  canvas.shape("</g>");
}

void draw_row_sums(Canvas& canvas, const HeatMap& map, Pixel corner, double cell, double room) {
  std::string bars;
  double top = corner.y;
  for (std::size_t first = 0; first < map.values.size(); first += map.columns, top += cell) {
    double sum = 0;
    for (std::size_t i = first; i < first + map.columns; ++i)
      sum += std::isnan(map.values[i]) ? 0 : map.values[i];
    bars += box({corner.x, top + 0.1 * cell}, room * std::min(std::abs(sum) / map.full, 1.0), 0.8 * cell);
  }
  canvas.shape(fmt::format(R"(<path d="{}" opacity=".55"/>)", bars));
  canvas.path({{corner.x + room, corner.y}, {corner.x + room, top}}, "grid");
  canvas.text({corner.x + room / 2, top + 8}, "mass", "small middle");
  canvas.text({corner.x + room / 2, top + 19}, fmt::format("0–{:.2g}", map.full), "small middle");
}

/// Returns its right edge.
double draw_colour_bar(Canvas& canvas, const HeatMap& map, Pixel corner) {
  constexpr double step = 4;
  const bool has_negative = std::ranges::any_of(map.values, [](double value) { return value < 0; });
  const int lowest = has_negative ? -map_shades : 0;
  const auto place = [&](int shade) { return corner.x + step * (shade - lowest); };
  for (int shade = lowest; shade <= map_shades; ++shade)
    canvas.shape(shaded_path(box({place(shade), corner.y}, step, 10), shade));
  for (int shade = lowest; shade <= map_shades; shade += map_shades / 2) {
    const double share = static_cast<double>(shade) / map_shades;
    const double value = map.full * (map.square_root ? share * std::abs(share) : share);
    canvas.text({place(shade) + step / 2, corner.y + 18}, fmt::format("{:.3g}", value), "small middle");
  }
  if (map.square_root) canvas.text({corner.x, corner.y + 31}, "square-root scale", "small");
  double right = place(map_shades) + 24;
  const auto add_key = [&](int shade, const char* name) {
    if (std::ranges::none_of(map.values, [&](double value) { return shade_of(map, value) == shade; })) return;
    const std::string swatch = box({right, corner.y}, 10, 10);
    canvas.shape(shade == 0 ? fmt::format(R"(<path d="{}" class="grid"/>)", swatch)
                            : shaded_path(swatch, shade));
    canvas.text({right + 14, corner.y + 5}, name, "small");
    right += 26 + label_width(name);
  };
  add_key(0, "exactly 0");
  add_key(hidden_shade, "hidden");
  return right;
}

/// A hidden cell is empty.
std::string map_data(const HeatMap& map) {
  std::vector<std::vector<std::string>> table{{""}};
  for (std::size_t i = 0; i < map.columns; ++i)
    table[0].push_back(i < map.column_labels.size() ? map.column_labels[i] : std::to_string(i));
  for (std::size_t i = 0; i < map.values.size(); ++i) {
    const std::size_t row = i / map.columns;
    if (i % map.columns == 0)
      table.push_back({row < map.row_labels.size() ? map.row_labels[row] : std::to_string(row)});
    table.back().push_back(csv_number(map.values[i]));
  }
  return format_csv(table);
}

}  // namespace

Figure draw(const HeatMap& map) {
  Canvas canvas;
  if (map.columns == 0) return {map.title, canvas.svg(map.title, 0, plot_top), ""};
  const std::size_t rows = (map.values.size() + map.columns - 1) / map.columns;
  const bool labelled = !map.row_labels.empty() || !map.column_labels.empty();
  const double cell =
      std::clamp(240 / static_cast<double>(std::max(rows, map.columns)), labelled ? 11.0 : 1.0, 28.0);
  const Pixel corner{widest_label(map.row_labels) + 12, plot_top};
  const double right = corner.x + cell * static_cast<double>(map.columns);
  const double bottom = corner.y + cell * static_cast<double>(rows);
  draw_cells(canvas, map, corner, cell);
  canvas.path({corner, {right, corner.y}, {right, bottom}, {corner.x, bottom}, corner}, "grid");
  const double bars = map.row_sums ? 28 : 0;
  if (map.row_sums) draw_row_sums(canvas, map, {right + 4, corner.y}, cell, bars);

  const auto centre = [&](std::size_t i) { return cell * (static_cast<double>(i) + 0.5); };
  for (std::size_t i = 0; i < map.row_labels.size(); ++i)
    canvas.text({corner.x - 4, corner.y + centre(i)}, map.row_labels[i], "small end");
  const double tallest = widest_label(map.column_labels);
  const bool upright = tallest <= cell;
  for (std::size_t i = 0; i < map.column_labels.size(); ++i) {
    canvas.text({corner.x + centre(i), bottom + (upright ? 8 : 4)}, map.column_labels[i],
                upright ? "small middle" : "small end", upright ? 0 : -90);
  }
  const double foot = bottom + (upright ? 12 : tallest) + 14;
  const double bar_end = draw_colour_bar(canvas, map, {corner.x, foot});
  return {map.title, canvas.svg(map.title, std::max(right + bars + 8, bar_end), foot + 42), map_data(map)};
}

}  // namespace tacet::apps
