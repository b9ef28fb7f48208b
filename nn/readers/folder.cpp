#include "nn/readers/folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/readers/file_name.h"
#include "nn/readers/split_names.h"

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

}  // namespace

std::optional<FileIdentity> identity_of_file(const std::string& path) {
  struct stat facts {};
  if (::stat(path == "-" ? "/dev/stdin" : path.c_str(), &facts) != 0) return {};
  return FileIdentity(facts.st_dev, facts.st_ino);
}

std::string path_in_folder(const std::string& folder, const std::string& name) {
  return folder + (folder.ends_with('/') ? "" : "/") + name;
}

bool is_plain_folder(const std::string& folder) {
  return path_exists(folder + "/train.txt") && path_exists(folder + "/valid.txt");
}

FileNames plain_files_in(const std::string& folder, Warnings& warnings) {
  FileNames names{"train.txt", "valid.txt"};
  if (path_exists(folder + "/test.txt")) names.emplace_back("test.txt");
  std::error_code unlisted;
  FileNames others;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unlisted)) {
    const std::string name = entry.path().filename();
    const bool is_read = std::ranges::count(names, name) > 0;
    if (!is_read && !is_clutter(FileName(name)) && !splits_in_name(name).empty()) others.push_back(name);
  }
  std::sort(others.begin(), others.end());
  warn_of_left_out(folder, others, "beside train.txt and valid.txt, only test.txt is read", warnings);
  return names;
}

FileNames data_files_in(const std::string& folder, Warnings& warnings) {
  FolderWalk walk{.top = path_in_folder(folder, "")};
  walk.collect(walk.top);
  warn_of_left_out(folder, walk.about_data, "such files are not data", warnings);
  require(!walk.files.empty(), "the folder '{}' holds no data; name one with text or token files in it",
          folder);
  return walk.files;
}

void warn_of_left_out(const std::string& folder, const FileNames& names, const std::string& reason,
                      Warnings& warnings) {
  if (!names.empty()) warnings.add(fmt::format("left out of '{}': {}; {}", folder, a_few_of(names), reason));
}

}  // namespace tacet::internal
