#include "nn/readers/splits.h"

#include <algorithm>
#include <utility>

#include "engine/check.h"
#include "engine/io/files.h"

namespace tacet::internal {
namespace {

bool is_data_folder(const std::string& path) { return path != "-" && is_folder(path); }

}  // namespace

Splits::Splits(DataRequest request, bool as_bytes) : request_(std::move(request)) {
  for (const std::string& path : request_.valid) hold_out(path, DataSplit::valid);
  for (const std::string& path : request_.test) hold_out(path, DataSplit::test);
  std::set<FileIdentity> held_out;
  for (const auto& [identity, file] : first_uses_) held_out.insert(identity);
  for (const std::string& path : request_.data) add_data(path, held_out);
  if (request_.data.empty()) add_data("", held_out);

  const bool any_holds_json_lines = std::ranges::any_of(files_, [](const ChosenFile& file) {
    return FileName(file.path).says_json_lines() || is_pipe(file.path);
  });
  const bool may_be_json_lines =
      request_.format == DataFormat::by_extension || request_.format == DataFormat::jsonl;
  require(request_.text_key.empty() || may_be_json_lines,
          "the key '{}' has a meaning only in files of JSON Lines; name no key", request_.text_key);
  for (const ChosenFile& file : files_) {
    Sources& split = file.split == DataSplit::train ? train : file.split == DataSplit::valid ? valid : test;
    split.emplace_back(file.path, format_of(file.path, any_holds_json_lines), request_.text_key, as_bytes,
                       file.is_in_folder);
  }
  require(!train.empty(), "all of '{}' is held out, so there is no training data; name some more",
          listed(request_.data));
}

std::vector<Source*> Splits::all() {
  std::vector<Source*> sources;
  for (Sources* split : {&train, &valid, &test}) {
    for (Source& source : *split) sources.push_back(&source);
  }
  return sources;
}

/// A key means JSON Lines. Beside a pipe or a file with their extension, other files are still what their own
/// extensions say.
DataFormat Splits::format_of(const std::string& path, bool any_holds_json_lines) const {
  if (request_.format != DataFormat::by_extension || request_.text_key.empty()) return request_.format;
  return is_pipe(path) || !any_holds_json_lines ? DataFormat::jsonl : DataFormat::by_extension;
}

/// A folder gives its files of that split, or all of them if they are not divided.
void Splits::hold_out(const std::string& path, DataSplit split) {
  if (!is_data_folder(path)) return add_file({path, split, false});
  const FolderSplits files = splits_of_folder(path, request_, {}, warnings);
  require(files.contains(split) || files.size() == 1,
          "the folder '{}' has splits, but no {} split; name the files that you mean", path,
          name_of_split(split));
  for (const std::string& file : files.contains(split) ? files.at(split) : files.begin()->second)
    add_file({file, split, true});
}

void Splits::add_data(const std::string& path, const std::set<FileIdentity>& held_out) {
  if (!is_data_folder(path)) return add_file({path, DataSplit::train, false});
  const FolderSplits splits = splits_of_folder(path, request_, held_out, warnings);
  for (const auto& [split, files] : splits) {
    const bool gives_way = (split == DataSplit::valid && !request_.valid.empty()) ||
                           (split == DataSplit::test && !request_.test.empty());
    if (gives_way) {
      warn_of_left_out(path, files, fmt::format("another {} split is named", name_of_split(split)), warnings);
      continue;
    }
    for (const std::string& file : files)
      add_file({file, split == DataSplit::none ? DataSplit::train : split, true});
  }
  require(splits.empty() || splits.contains(DataSplit::none) || splits.contains(DataSplit::train),
          "the files of '{}' name splits, but none names training data; {}", path, advice().name_splits);
}

void Splits::add_file(const ChosenFile& file) {
  require(!file.is_in_folder || !is_pipe(file.path),
          "'{}' is a pipe inside a folder; name it by itself, or remove it", file.path);
  const std::optional<FileIdentity> identity = identity_of_file(file.path);
  const bool is_new = !identity || first_uses_.emplace(*identity, file).second;
  if (is_new || request_.repeats_files) {
    files_.push_back(file);
    return;
  }
  const ChosenFile& first = first_uses_.at(*identity);
  const std::string alias = first.path == file.path ? "" : fmt::format(", as '{}',", first.path);
  require(first.split == file.split, "'{}' is in the {} split and{} in the {} split; name it once", file.path,
          name_of_split(file.split), alias, name_of_split(first.split));
  warnings.add_once("repeated", fmt::format("'{}' is named more than once, and is read once", file.path));
}

}  // namespace tacet::internal
