#include "nn/data/readers/split_names.h"

#include <algorithm>
#include <map>

#include "engine/check.h"
#include "nn/data/readers/file_name.h"

namespace tacet::internal {
namespace {

/// "myTrain" becomes "my Train".
std::string without_camel_case(const std::string& name) {
  std::string spaced;
  for (const char letter : name) {
    const bool follows_small = !spaced.empty() && spaced.back() >= 'a' && spaced.back() <= 'z';
    if (follows_small && letter >= 'A' && letter <= 'Z') spaced += ' ';
    spaced += letter;
  }
  return spaced;
}

std::set<DataSplit> splits_in_part(std::string name, bool by_beginnings) {
  static const std::map<std::string, DataSplit> words{
      {"train", DataSplit::train},  {"training", DataSplit::train},   {"val", DataSplit::valid},
      {"valid", DataSplit::valid},  {"validation", DataSplit::valid}, {"test", DataSplit::test},
      {"testing", DataSplit::test}, {"eval", DataSplit::valid}};
  const auto ends_word = [](unsigned char letter) { return letter < 0x80 && (letter < 'a' || letter > 'z'); };
  std::replace_if(name.begin(), name.end(), ends_word, ' ');

  std::set<DataSplit> found;
  for (const std::string& word : split(name, ' ')) {
    if (words.contains(word)) found.insert(words.at(word));
  }
  if (!found.empty() || !by_beginnings) return found;
  for (const auto& [word, its_split] : words) {
    if (name.starts_with(word)) found.insert(its_split);
  }
  return found;
}

}  // namespace

std::set<DataSplit> splits_in_name(const std::string& path, bool by_beginnings) {
  for (const std::string& part : split(path, '/')) {
    std::set<DataSplit> found = splits_in_part(FileName(without_camel_case(part)).inner, by_beginnings);
    if (!found.empty()) return found;
  }
  return {};
}

}  // namespace tacet::internal
