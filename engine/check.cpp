#include "engine/check.h"

#include <algorithm>
#include <cctype>

namespace tacet {
namespace {

/// How many letters must be added, dropped, changed, or swapped with the next.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> edits(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& fewest = edits[i][j];
      fewest = i + j;
      if (i == 0 || j == 0) continue;
      fewest = std::min(
          {edits[i - 1][j] + 1, edits[i][j - 1] + 1, edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        fewest = std::min(fewest, edits[i - 2][j - 2] + 1);
    }
  }
  return edits.back().back();
}

/// Without a flag's dashes, and in small letters.
std::string bare_word(std::string_view name) {
  std::string word(name.substr(std::min(name.find_first_not_of('-'), name.size()), 100));
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return word;
}

}  // namespace

std::string nearest(std::string_view typed, const std::vector<std::string>& known) {
  const std::string word = bare_word(typed);
  std::string best;
  std::size_t fewest = std::string::npos;
  for (const std::string& name : known) {
    const std::string other = bare_word(name);
    const std::size_t edits = edit_distance(word, other);
    const std::size_t shorter = std::min(word.size(), other.size());
    const bool is_slip =
        edits < shorter && edits <= std::max<std::size_t>(1, std::max(word.size(), other.size()) / 4);
    const bool is_beginning = shorter >= 4 && word.compare(0, shorter, other, 0, shorter) == 0;
    if ((is_slip || is_beginning) && edits < fewest) {
      best = name;
      fewest = edits;
    }
  }
  return best;
}

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known) {
  const std::string name = nearest(typed, known);
  return name.empty() ? ";" : fmt::format("; did you mean '{}'?", name);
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
