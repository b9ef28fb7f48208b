#include "tests/support/small_training.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/runs/run_folder.h"

namespace tacet::testing {

SmallTraining::SmallTraining() {
  std::string text;
  for (int i = 0; i < 60; ++i) text += fmt::format("{} and {} make {}.\n", i % 7, i % 11, i % 7 + i % 11);
  write("text.txt", text);
}

std::vector<std::string> SmallTraining::words(const std::string& line) const {
  std::vector<std::string> found;
  for (const std::string& word : split(line, ' ')) {
    if (!word.empty()) found.push_back(word[0] == '@' ? *this / word.substr(1) : word);
  }
  return found;
}

std::vector<std::string> SmallTraining::train(const std::string& more) const {
  std::vector<std::string> line = words("train " + more);
  const std::vector<std::string> usual = words(
      "--threads 1 --data @text.txt --layers 2 --heads 2 --width 16 --length 8 --batch 4 --steps 12 "
      "--eval-every 5 --dropout 0.1 --lr 0.01");
  for (std::size_t i = 0; i < usual.size(); i += 2) {
    if (std::count(line.begin(), line.end(), usual[i]) == 0)
      line.insert(line.begin() + 1, {usual[i], usual[i + 1]});
  }
  if (std::ranges::count(line, "--preset") + std::ranges::count(line, "--from") == 0)
    line.insert(line.begin() + 1, {"--preset", "tiny"});
  return line;
}

std::map<std::string, std::string> SmallTraining::files(const std::string& folder) const {
  std::map<std::string, std::string> found;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(*this / folder)) {
    const std::filesystem::path name = entry.path().lexically_relative(*this / folder);
    found[name] = entry.is_directory() ? "" : read(folder / name);
  }
  return found;
}

void SmallTraining::edit(const std::string& name, const std::string& old,
                         const std::string& replacement) const {
  std::string text = read(name);
  write(name, text.replace(text.find(old), old.size(), replacement));
}

std::optional<Index> diverged_at(const std::string& folder) {
  const std::string path = internal::run_file(folder, internal::run_files::diverged);
  if (!internal::path_exists(path)) return {};
  return apps::Json::parse(internal::read_file(path)).at("step").get<Index>();
}

}  // namespace tacet::testing
