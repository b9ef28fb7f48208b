#include "apps/table.h"

#include <algorithm>
#include <string_view>

namespace tacet::apps {
namespace {

/// In code points: UTF-8's continuation bytes take no room.
std::size_t cell_width(const std::string& cell) {
  return std::count_if(cell.begin(), cell.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string format_table(const std::vector<std::vector<std::string>>& rows, const std::string& indent) {
  struct Column {
    std::size_t width = 0;
    bool numeric = true;
  };
  std::vector<Column> columns;
  for (const auto& row : rows) {
    columns.resize(std::max(columns.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      columns[i].width = std::max(columns[i].width, cell_width(row[i]));
      const bool number =
          row[i].empty() || std::string_view("+-0123456789").find(row[i][0]) != std::string_view::npos;
      columns[i].numeric = columns[i].numeric && rows.size() > 1 && (number || &row == rows.data());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line = indent;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(columns[i].width - cell_width(row[i]), ' ');
      line += (columns[i].numeric ? padding + row[i] : row[i] + padding) + "  ";
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace tacet::apps
