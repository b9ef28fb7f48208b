// Plots as SVG text that works both inside a page and as a file. Labels are plain text, and are escaped.
// Values that are not finite are left out.
#pragma once

#include <string>
#include <vector>

namespace tacet::apps {

struct Series {
  std::string name;  // for the legend
  std::vector<double> x, y;
  std::vector<double> low, high;  // optional: a band about y
  enum class Mark { line, dots, both } mark = Mark::line;
};

struct LinePlot {
  std::string title, x_label, y_label;
  std::vector<Series> series;
  bool log_x = false, log_y = false;
};

/// One line of a dot plot: a dot for each value, a tick at `mean`, and a bar from `low` to `high`.
struct DotRow {
  std::string label;
  std::vector<double> values;
  double mean = 0, low = 0, high = 0;
};

struct DotPlot {
  std::string title, x_label;
  std::vector<DotRow> rows;
};

/// Zero is blank. Positive values shade towards blue and negative ones towards red, fully so at the largest
/// magnitude.
struct HeatMap {
  std::string title;
  std::size_t columns = 0;
  std::vector<double> values;                          // row by row
  std::vector<std::string> row_labels, column_labels;  // optional; cells grow so that these can be read
};

std::string draw(const LinePlot& plot);
std::string draw(const DotPlot& plot);
std::string draw(const HeatMap& map);

}  // namespace tacet::apps
