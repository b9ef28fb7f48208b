#pragma once

#include <vector>

#include "apps/report/figure.h"

namespace tacet::apps {

/// Zero is blank, and a value that is not a number is grey: it stands for a hidden cell. Positive values
/// shade towards blue, and negative ones towards orange.
struct HeatMap {
  std::string title;
  std::size_t columns = 0;
  std::vector<double> values;                          // row by row
  std::vector<std::string> row_labels, column_labels;  // optional; cells grow so that these can be read
  double full = 1;                                     // the magnitude that gets the full colour
  bool square_root = false;  // the colour follows the square root, so that small values show
  bool row_sums = false;     // as bars on the right, full at `full`
};

Figure draw(const HeatMap& map);

}  // namespace tacet::apps
