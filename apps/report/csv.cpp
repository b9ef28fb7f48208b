#include "apps/report/csv.h"

#include <fmt/core.h>
#include <charconv>
#include <cmath>
#include <string_view>

#include "engine/check.h"

namespace tacet::apps {
namespace {

bool looks_like_formula(const std::string& cell) {
  const std::size_t first = cell.find_first_not_of(' ');
  if (first == std::string::npos || std::string_view("=+-@\t\r\n").find(cell[first]) == std::string::npos)
    return false;
  double number = 0;
  const char* end = cell.data() + cell.size();
  return std::from_chars(cell.data(), end, number).ptr != end;
}

std::string csv_cell(std::string cell) {
  if (looks_like_formula(cell)) cell.insert(0, 1, '\'');
  if (cell.find_first_of(",;\"\t\r\n") == std::string::npos) return cell;
  return fmt::format("\"{}\"", listed(split(cell, '"'), "\"\""));
}

}  // namespace

std::string format_csv(const std::vector<std::vector<std::string>>& rows) {
  std::string text;
  for (std::vector<std::string> row : rows) {
    for (std::string& cell : row) cell = csv_cell(cell);
    text += listed(row, ",") + '\n';
  }
  return text;
}

std::string csv_number(double value) { return std::isfinite(value) ? fmt::format("{:.7g}", value) : ""; }

}  // namespace tacet::apps
