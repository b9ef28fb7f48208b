#include "apps/cli/former_reading.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <set>
#include <vector>

#include "apps/lab/compare/child.h"
#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/readers/file_name.h"
#include "nn/readers/folder_splits.h"
#include "nn/train/words.h"

namespace tacet::apps {
namespace {

using internal::DataRequest;
using internal::DataSplit;
using internal::FolderSplits;

/// "myTrain_01" becomes "my train   ".
std::string spaced_name(const std::string& name) {
  std::string spaced;
  unsigned char before = ' ';
  for (const unsigned char byte : name) {
    if (std::islower(before) != 0 && std::isupper(byte) != 0) spaced += ' ';
    spaced += static_cast<char>(std::isalpha(byte) != 0 || byte >= 0x80 ? std::tolower(byte) : ' ');
    before = byte;
  }
  return spaced;
}

/// The outermost part of the path that named a split decided. With `by_beginnings`, "valley" named one too.
DataSplit former_split(const std::string& name, bool by_beginnings) {
  static const std::map<std::string, DataSplit> known{
      {"train", DataSplit::train},  {"training", DataSplit::train},   {"val", DataSplit::valid},
      {"valid", DataSplit::valid},  {"validation", DataSplit::valid}, {"test", DataSplit::test},
      {"testing", DataSplit::test}, {"eval", DataSplit::valid}};
  for (const std::string& part : split(name, '/')) {
    const std::string spaced = spaced_name(part);
    for (const std::string& word : split(spaced, ' ')) {
      if (known.contains(word)) return known.at(word);
    }
    for (const auto& [word, its_split] : known) {
      if (by_beginnings && spaced.starts_with(word)) return its_split;
    }
  }
  return DataSplit::none;
}

/// Beside training files and another split, the files that named none were left out. Otherwise they trained.
FolderSplits former_splits(const std::string& folder) {
  internal::Warnings unheard;
  internal::FileNames names = internal::is_plain_folder(folder) ? internal::plain_files_in(folder, unheard)
                                                                : internal::data_files_in(folder, unheard);
  const auto is_text = [](const std::string& name) { return !internal::FileName(name).says_token_ids(); };
  if (!std::ranges::all_of(names, is_text)) std::erase_if(names, is_text);
  // A subfolder was read once, however many links led to it, but a file under each of its names.
  std::set<std::filesystem::path> seen;
  std::erase_if(names, [&](const std::string& name) {
    const std::filesystem::path path = internal::path_in_folder(folder, name);
    return !seen.insert(std::filesystem::canonical(path.parent_path()) / path.filename()).second;
  });
  const auto divided = [&](bool by_beginnings) {
    FolderSplits splits;
    for (const std::string& name : names)
      splits[former_split(name, by_beginnings)].push_back(internal::path_in_folder(folder, name));
    return splits;
  };
  FolderSplits splits = divided(true);
  if (splits.contains(DataSplit::train) &&
      (splits.contains(DataSplit::valid) || splits.contains(DataSplit::test)))
    return splits;
  splits = divided(false);
  if (splits.contains(DataSplit::none)) splits[DataSplit::train] = splits[DataSplit::none];
  return splits;
}

/// The same request, with each folder replaced by the files that were read of it.
DataRequest with_former_files(const DataRequest& data) {
  std::set<std::filesystem::path> held_out;
  const auto add = [&](std::vector<std::string>& paths, const std::vector<std::string>& files) {
    for (const std::string& file : files) {
      std::error_code ignored;
      const bool is_empty = std::filesystem::file_size(file, ignored) == 0;
      if (!is_empty && !held_out.contains(std::filesystem::canonical(file, ignored))) paths.push_back(file);
    }
  };
  const auto named_by_hand = [&](const std::vector<std::string>& paths, DataSplit own, DataSplit other) {
    std::vector<std::string> files;
    for (const std::string& path : paths) {
      FolderSplits splits = internal::is_folder(path) ? former_splits(path) : FolderSplits{{own, {path}}};
      add(files, splits[splits.contains(own) ? own : splits.contains(other) ? other : DataSplit::train]);
    }
    return files;
  };
  DataRequest former = data;
  former.valid = named_by_hand(data.valid, DataSplit::valid, DataSplit::test);
  former.test = named_by_hand(data.test, DataSplit::test, DataSplit::valid);
  former.data.clear();
  for (const std::string& path : former.paths()) held_out.insert(std::filesystem::weakly_canonical(path));
  for (const std::string& path : data.data) {
    FolderSplits splits =
        internal::is_folder(path) ? former_splits(path) : FolderSplits{{DataSplit::train, {path}}};
    add(former.data, splits[DataSplit::train]);
    if (data.valid.empty()) add(former.valid, splits[DataSplit::valid]);
    if (data.test.empty()) add(former.test, splits[DataSplit::test]);
  }
  return former;
}

std::string flags_between(const DataRequest& from, const DataRequest& to) {
  Words words;
  const auto add = [&](const char* flag, const Words& before, const Words& paths) {
    if (paths == before) return;
    for (const std::string& path : paths) words.insert(words.end(), {flag, path});
  };
  add("--data", from.data, to.data);
  add("--valid", from.valid, to.valid);
  add("--test", from.test, to.test);
  if (to.splits != from.splits) words.insert(words.end(), {"--splits", internal::word_for(to.splits)});
  if (to.format != from.format) words.insert(words.end(), {"--format", internal::word_for(to.format)});
  return words.empty() ? "" : shell_command(words).substr(std::string_view("tacet ").size());
}

}  // namespace

std::string flags_for_former_reading(const DataRequest& data,
                                     const std::function<void(const DataRequest&)>& load) {
  constexpr std::size_t few_files = 32;
  if (!data.repeats_files || data.pipe()) return "";  // a later run, or data that cannot be read again
  const DataRequest by_files = with_former_files(data);
  std::vector<DataRequest> candidates{data, by_files};
  // A command line has no room for thousands of names, so the folder stands for them where it can.
  if (by_files.data.size() > few_files) {
    DataRequest by_folder = by_files;
    by_folder.data = data.data;
    by_folder.splits = internal::SplitsBy::none;
    candidates.insert(candidates.begin() + 1, by_folder);
  }
  // A .json or a .csv was text, and any bare token file had 16-bit ids.
  for (const DataFormat format : {data.format, DataFormat::text, DataFormat::u16}) {
    for (DataRequest candidate : candidates) {
      candidate.format = format;
      const std::string flags = flags_between(data, candidate);
      try {
        if (flags.empty()) continue;
        load(candidate);
        return flags;
      } catch (const Error&) {
        continue;
      }
    }
  }
  return "";
}

}  // namespace tacet::apps
