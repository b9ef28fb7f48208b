#include "nn/readers/folder_splits.h"

#include <algorithm>
#include <filesystem>

#include "engine/check.h"
#include "nn/readers/file_name.h"

namespace tacet::internal {
namespace {

bool names_a_split(const std::string& name) { return !splits_in_name(name).empty(); }

/// nanoGPT and llm.c leave the text beside the token files that they made of it.
void choose_tokens_or_text(const std::string& folder, FileNames& files, Warnings& warnings) {
  FileNames tokens;
  FileNames text;
  for (const std::string& name : files) (FileName(name).says_token_ids() ? tokens : text).push_back(name);
  if (tokens.empty() || text.empty()) return;
  require(std::ranges::any_of(tokens, names_a_split),
          "the folder '{}' holds both token files ({}) and others ({}); name the files that you mean", folder,
          a_few_of(tokens), a_few_of(text));
  warn_of_left_out(folder, text, "the token files are the data", warnings);
  files = tokens;
}

/// `gunzip -k` and `unzstd` leave both.
void require_no_packed_copies(const std::string& folder, const FileNames& files) {
  std::map<std::string, std::string> by_unpacked_name;
  for (const std::string& name : files) {
    std::filesystem::path unpacked = name;
    if (FileName(name).compression != Compression::none) unpacked.replace_extension();
    const auto [first, is_new] = by_unpacked_name.emplace(unpacked, name);
    require(is_new, "the folder '{}' holds both {} and {}, which would be read twice; remove one", folder,
            first->second, name);
  }
}

/// Of several names for one file, it keeps one that tells a split, and the file's own before a link's. Names
/// that tell different splits all stay, to be refused.
void leave_out_links(const std::string& folder, FileNames& files, Warnings& warnings) {
  const std::filesystem::path top = std::filesystem::canonical(folder);
  const auto merit = [&](const std::string& name) {
    return std::pair(names_a_split(name), std::filesystem::canonical(top / name) == top / name);
  };
  std::map<FileIdentity, FileNames> names_of_file;
  for (const std::string& name : files) {
    if (const auto identity = identity_of_file(top / name)) names_of_file[*identity].push_back(name);
  }
  std::set<std::string> links;
  for (const auto& [identity, names] : names_of_file) {
    if (names.size() == 1) continue;
    const std::string& kept = *std::ranges::max_element(names, {}, merit);
    for (const std::string& name : names) {
      const bool agrees = !names_a_split(name) || splits_in_name(name) == splits_in_name(kept);
      if (name != kept && agrees) links.insert(name);
    }
  }
  std::erase_if(files, [&](const std::string& name) { return links.contains(name); });
  warn_of_left_out(folder, {links.begin(), links.end()}, "a file is read once, under one of its names",
                   warnings);
}

FileNames files_to_divide(const std::string& folder, const DataRequest& request, Warnings& warnings) {
  if (request.splits == SplitsBy::names && is_plain_folder(folder)) return plain_files_in(folder, warnings);
  FileNames files = data_files_in(folder, warnings);
  // Such as the marker _SUCCESS. An empty file that claims to be a split is more likely a failed download.
  std::erase_if(files, [&](const std::string& name) {
    std::error_code ignored;
    return std::filesystem::file_size(path_in_folder(folder, name), ignored) == 0 && !names_a_split(name) &&
           !FileName(name).says_token_ids();
  });
  require(!files.empty(), "the folder '{}' holds only empty files; name one with data in it", folder);
  if (request.format != DataFormat::text && request.format != DataFormat::jsonl)
    choose_tokens_or_text(folder, files, warnings);
  require_no_packed_copies(folder, files);
  leave_out_links(folder, files, warnings);
  return files;
}

}  // namespace

FolderSplits splits_of_folder(const std::string& folder, const DataRequest& request,
                              const std::set<FileIdentity>& taken, Warnings& warnings) {
  FolderSplits splits;
  FileNames named;
  FileNames unnamed;
  for (const std::string& name : files_to_divide(folder, request, warnings)) {
    const std::string path = path_in_folder(folder, name);
    if (const auto identity = identity_of_file(path); identity && taken.contains(*identity)) continue;
    const std::set<DataSplit> told =
        request.splits == SplitsBy::names ? splits_in_name(name) : std::set<DataSplit>();
    require(told.size() <= 1, "'{}' names more than one split; {}", path, advice().name_splits);
    splits[told.empty() ? DataSplit::none : *told.begin()].push_back(path);
    (told.empty() ? unnamed : named).push_back(name);
  }
  require(named.empty() || unnamed.empty(), "in '{}', some files name a split ({}) and some do not ({}); {}",
          folder, a_few_of(named), a_few_of(unnamed), advice().name_splits);
  return splits;
}

}  // namespace tacet::internal
