#include "engine/check.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tacet {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string nearest(std::string_view typed, const std::vector<std::string>& known) {
  const auto closer = [&](const auto& a, const auto& b) {
    return edit_distance(typed, a) < edit_distance(typed, b);
  };
  return known.empty() ? "" : *std::min_element(known.begin(), known.end(), closer);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces(1);
  for (const char letter : text) {
    if (letter == separator) {
      pieces.emplace_back();
    } else {
      pieces.back().push_back(letter);
    }
  }
  return pieces;
}

std::string listed(const std::vector<std::string>& names, std::string_view separator) {
  std::string text;
  for (const std::string& name : names) text.append(&name == names.data() ? "" : separator).append(name);
  return text;
}

}  // namespace tacet
