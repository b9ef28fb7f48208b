#include "nn/readers/file_name.h"

#include <utf8proc.h>

#include <filesystem>
#include <map>

#include "engine/check.h"
#include "nn/tokenizers/unicode.h"

namespace tacet::internal {
namespace {

struct NameCharacter {
  bool is_letter = false, is_capital = false;
  char32_t small = 0;
};

/// Accents count as letters, and so do bytes that are not UTF-8, which are Latin-1's letters as a rule.
std::vector<NameCharacter> characters_in_name(std::string_view name) {
  std::vector<NameCharacter> characters;
  while (!name.empty()) {
    const CodePoint point = first_code_point(name);
    const auto value =
        static_cast<utf8proc_int32_t>(point.state == CodePoint::State::whole ? point.value : U'é');
    const char kind = utf8proc_category_string(value)[0];
    characters.push_back({kind == 'L' || kind == 'M', utf8proc_category(value) == UTF8PROC_CATEGORY_LU,
                          static_cast<char32_t>(utf8proc_tolower(value))});
    name.remove_prefix(point.bytes);
  }
  return characters;
}

/// In small letters. A capital starts a word, except inside a word of capitals: "myHTMLTrain" has three.
std::vector<std::string> words_in_name(const std::string& name) {
  const std::vector<NameCharacter> characters = characters_in_name(name + " ");
  std::vector<std::string> words(1);
  for (std::size_t i = 0; i + 1 < characters.size(); ++i) {
    const NameCharacter& here = characters[i];
    const NameCharacter& next = characters[i + 1];
    const bool follows_capital = i > 0 && characters[i - 1].is_capital;
    const bool precedes_small = next.is_letter && !next.is_capital;
    if (!here.is_letter || (here.is_capital && (!follows_capital || precedes_small))) words.emplace_back();
    if (here.is_letter) append_utf8(words.back(), here.small);
  }
  return words;
}

}  // namespace

FileName::FileName(const std::string& path) {
  std::string lower = std::filesystem::path(path).filename();
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  std::filesystem::path name = lower;
  if (name.extension() == ".gz") compression = Compression::gzip;
  if (name.extension() == ".zst" || name.extension() == ".zstd") compression = Compression::zstd;
  if (compression != Compression::none) name = name.stem();
  inner = name;
  stem = name.stem();
  extension = name.extension();
}

std::string name_of_split(DataSplit split) {
  if (split == DataSplit::valid) return "validation";
  return split == DataSplit::test ? "test" : "training";
}

std::set<DataSplit> splits_in_name(const std::string& path) {
  static const std::map<std::string, DataSplit> known{
      {"train", DataSplit::train}, {"training", DataSplit::train},   {"val", DataSplit::valid},
      {"valid", DataSplit::valid}, {"validation", DataSplit::valid}, {"dev", DataSplit::valid},
      {"eval", DataSplit::valid},  {"test", DataSplit::test},        {"testing", DataSplit::test}};
  std::set<DataSplit> found;
  for (const std::string& word : words_in_name(path)) {
    for (const auto& [name, split] : known) {
      if (word == name || word == name + "set" || word == name + "data") found.insert(split);
    }
  }
  return found;
}

std::string a_few_of(const std::vector<std::string>& names) {
  constexpr std::size_t most_shown = 4;
  if (names.size() <= most_shown) return listed(names);
  return fmt::format("{} and {} more", listed({names.begin(), names.begin() + most_shown}),
                     names.size() - most_shown);
}

}  // namespace tacet::internal
