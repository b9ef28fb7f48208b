#include "apps/report/table.h"

#include <algorithm>

namespace tacet::apps {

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

}  // namespace tacet::apps
