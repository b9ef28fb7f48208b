#include "nn/readers/folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "engine/check.h"
#include "engine/io/files.h"

namespace tacet::internal {
namespace {

/// What systems and editors leave behind.
bool is_clutter(const FileName& name) {
  static const std::set<std::string> known{"thumbs.db", "desktop.ini", "__macosx", "__pycache__"};
  return known.contains(name.inner) || name.inner.starts_with('.') || name.inner.starts_with("~$") ||
         name.inner.ends_with('~') || name.inner.ends_with(":zone.identifier");
}

/// What describes a data set or made it, and a run that was saved beside it.
bool is_about_data(const std::filesystem::path& path) {
  static const std::set<std::string> stems{"readme", "license", "licence", "md5sums", "sha256sums"};
  static const std::set<std::string> names{"meta.pkl", "prepare.py", "dataset_info.json",
                                           "dataset_infos.json", "dataset_dict.json"};
  const FileName name(path);
  return stems.contains(name.stem) || names.contains(name.inner) || path_exists(path / "vocabulary.json");
}

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::directory_iterator entries(folder, error);
  require(!error, "cannot list '{}': {}; check its permissions", folder.string(), error.message());
  std::vector<std::filesystem::path> paths(begin(entries), end(entries));
  std::sort(paths.begin(), paths.end());
  return paths;
}

struct FolderWalk {
  std::string top;  // with its slash
  FileNames files, about_data;
  std::set<std::filesystem::path> open_folders;

  void collect(const std::filesystem::path& folder) {
    const auto [entry, is_new] = open_folders.insert(std::filesystem::canonical(folder));
    if (!is_new) return;  // a link has led back to it
    for (const std::filesystem::path& path : entries_of(folder)) {
      const std::string name = path.string().substr(top.size());
      if (is_clutter(FileName(path))) continue;
      if (is_about_data(path)) {
        about_data.push_back(name);
      } else if (is_folder(path)) {
        collect(path);
      } else {
        files.push_back(name);
      }
    }
    open_folders.erase(entry);
  }
};

bool names_a_split(const std::string& name) { return !splits_in_name(name).empty(); }

std::string path_in_folder(const std::string& folder, const std::string& name) {
  return folder + (folder.ends_with('/') ? "" : "/") + name;
}

/// Of a folder with train.txt and valid.txt: those two, and test.txt. Warns of any other file that names a
/// split.
FileNames plain_files_in(const std::string& folder, Warnings& warnings) {
  FileNames names{"train.txt", "valid.txt"};
  if (path_exists(folder + "/test.txt")) names.emplace_back("test.txt");
  std::error_code unlisted;
  FileNames others;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unlisted)) {
    const std::string name = entry.path().filename();
    const bool is_read = std::ranges::count(names, name) > 0;
    if (!is_read && !is_clutter(FileName(name)) && names_a_split(name)) others.push_back(name);
  }
  std::sort(others.begin(), others.end());
  warn_of_left_out(folder, others, "beside train.txt and valid.txt, only test.txt is read", warnings);
  return names;
}

/// All that may be data, in subfolders too. Warns of each file that is left out, unless it is hidden or the
/// system's.
FileNames data_files_in(const std::string& folder, Warnings& warnings) {
  FolderWalk walk{.top = path_in_folder(folder, "")};
  walk.collect(walk.top);
  warn_of_left_out(folder, walk.about_data, "such files are not data", warnings);
  require(!walk.files.empty(), "the folder '{}' holds no data; name one with text or token files in it",
          folder);
  return walk.files;
}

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
  const bool is_plain = path_exists(folder + "/train.txt") && path_exists(folder + "/valid.txt");
  if (request.splits == SplitsBy::names && is_plain) return plain_files_in(folder, warnings);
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

std::optional<FileIdentity> identity_of_file(const std::string& path) {
  struct stat facts {};
  if (::stat(path == "-" ? "/dev/stdin" : path.c_str(), &facts) != 0) return {};
  return FileIdentity(facts.st_dev, facts.st_ino);
}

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

void warn_of_left_out(const std::string& folder, const FileNames& names, const std::string& reason,
                      Warnings& warnings) {
  if (!names.empty()) warnings.add(fmt::format("left out of '{}': {}; {}", folder, a_few_of(names), reason));
}

}  // namespace tacet::internal
