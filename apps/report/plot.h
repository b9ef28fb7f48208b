// Plots as SVG that works both inside a page and as a file. Labels are plain text, and are escaped.
// Values that are not finite are left out.
#pragma once

#include <string>
#include <vector>

#include "apps/report/figure.h"

namespace tacet::apps {

struct Series {
  std::string name;  // for the legend
  std::vector<double> x, y;
  std::vector<double> low, high;  // optional: a ribbon about y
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
  std::string colour_name;  // for the palette; else the label
};

struct DotPlot {
  std::string title, x_label;
  std::vector<DotRow> rows;
  bool marks_zero = false;
};

Figure draw(const LinePlot& plot, Palette& palette);
Figure draw(const DotPlot& plot, Palette& palette);

}  // namespace tacet::apps
