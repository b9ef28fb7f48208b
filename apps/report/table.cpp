#include "apps/report/table.h"

#include <fmt/core.h>

#include <algorithm>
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

std::size_t text_columns(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string format_table(const std::vector<std::vector<std::string>>& rows, const std::string& indent) {
  struct Column {
    std::size_t width = 0;
    bool numeric = true;
  };
  std::vector<Column> columns;
  for (const auto& row : rows) {
    columns.resize(std::max(columns.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      columns[i].width = std::max(columns[i].width, text_columns(row[i]));
      const bool number =
          row[i].empty() || std::string_view("+-0123456789").find(row[i][0]) != std::string_view::npos;
      columns[i].numeric = columns[i].numeric && rows.size() > 1 && (number || &row == rows.data());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line = indent;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(columns[i].width - text_columns(row[i]), ' ');
      line += (columns[i].numeric ? padding + row[i] : row[i] + padding) + "  ";
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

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
