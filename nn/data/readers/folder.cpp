#include "nn/data/readers/folder.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/data/readers/file_name.h"
#include "nn/data/readers/split_names.h"

namespace tacet::internal {
namespace {

/// Relative to the folder.
using FileNames = std::vector<std::string>;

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

std::string a_few_of(const FileNames& names) {
  constexpr std::size_t most_shown = 4;
  if (names.size() <= most_shown) return listed(names);
  return fmt::format("{} and {} more", listed({names.begin(), names.begin() + most_shown}),
                     names.size() - most_shown);
}

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::directory_iterator entries(folder, error);
  require(!error, "cannot list '{}': {}; check its permissions", folder.string(), error.message());
  std::vector<std::filesystem::path> paths(begin(entries), end(entries));
  std::sort(paths.begin(), paths.end());
  return paths;
}

class FolderReader {
 public:
  FolderReader(const std::string& folder, Warnings& warnings)
      : folder_(folder), prefix_(folder.ends_with('/') ? folder : folder + "/"), warnings_(warnings) {}

  FolderSplits read_plain() {
    FolderSplits splits{{prefix_ + "train.txt"}, {prefix_ + "valid.txt"}};
    if (path_exists(prefix_ + "test.txt")) splits.test = {prefix_ + "test.txt"};
    std::error_code unlisted;
    FileNames others;
    for (const auto& entry : std::filesystem::directory_iterator(folder_, unlisted)) {
      const std::string name = entry.path().filename();
      const bool is_read = name == "train.txt" || name == "valid.txt" || name == "test.txt";
      if (!is_read && !is_clutter(FileName(name)) && !splits_in_name(name).empty()) others.push_back(name);
    }
    std::sort(others.begin(), others.end());
    leave_out(others, "beside train.txt and valid.txt, only test.txt is read");
    return splits;
  }

  FolderSplits read() {
    collect(prefix_);
    leave_out(about_data_, "such files are not data");
    require(!files_.empty(), "the folder '{}' holds no data; name one with text or token files in it",
            folder_);
    choose_tokens_or_text();
    require_no_copies();

    std::map<DataSplit, FileNames> named = by_split(true);
    const bool has_splits =
        named.contains(DataSplit::train) && named.size() - named.count(DataSplit::none) >= 2;
    if (has_splits) {
      require_most_are_named(named);
      leave_out(named[DataSplit::none],
                fmt::format("the other files' names give the splits, and only {} trains",
                            a_few_of(named[DataSplit::train])));
    } else {
      named = by_split(false);
      train_on_unnamed(named);
    }
    return {paths_of(named[DataSplit::train]), paths_of(named[DataSplit::valid]),
            paths_of(named[DataSplit::test])};
  }

 private:
  void collect(const std::filesystem::path& folder) {
    const bool is_new = seen_.insert(std::filesystem::canonical(folder)).second;
    if (!is_new) return;  // a link has led back to it
    for (const std::filesystem::path& path : entries_of(folder)) {
      const std::string name = path.string().substr(prefix_.size());
      if (is_clutter(FileName(path))) continue;
      if (is_about_data(path)) {
        about_data_.push_back(name);
      } else if (is_folder(path)) {
        collect(path);
      } else {
        files_.push_back(name);
      }
    }
  }

  /// nanoGPT and llm.c leave the text beside the token files that they made of it.
  void choose_tokens_or_text() {
    FileNames tokens, text;
    for (const std::string& name : files_)
      (FileName(name).extension == ".bin" ? tokens : text).push_back(name);
    if (tokens.empty() || text.empty()) return;
    const auto has_split = [](const std::string& name) { return !splits_in_name(name, true).empty(); };
    require(std::any_of(tokens.begin(), tokens.end(), has_split),
            "the folder '{}' holds both token files ({}) and others ({}); name the files that you mean",
            folder_, a_few_of(tokens), a_few_of(text));
    leave_out(text, "the token files are the data");
    files_ = tokens;
  }

  /// `gunzip -k` and `unzstd` leave both.
  void require_no_copies() const {
    const std::set<std::string> all(files_.begin(), files_.end());
    for (const std::string& name : files_) {
      const std::string unpacked = std::filesystem::path(name).replace_extension();
      require(FileName(name).compression == Compression::none || !all.contains(unpacked),
              "the folder '{}' holds both {} and {}, which would be read twice; remove one", folder_,
              unpacked, name);
    }
  }

  std::map<DataSplit, FileNames> by_split(bool by_beginnings) const {
    std::map<DataSplit, FileNames> named;
    for (const std::string& name : files_) {
      const std::set<DataSplit> splits = splits_in_name(name, by_beginnings);
      require(splits.size() <= 1, "the name of '{}' tells more than one split; rename it", prefix_ + name);
      named[splits.empty() ? DataSplit::none : *splits.begin()].push_back(name);
    }
    return named;
  }

  /// Among many books, two may be called "trainspotting" and "valley_of_fear" by chance.
  void require_most_are_named(std::map<DataSplit, FileNames>& named) const {
    constexpr std::size_t few = 10;
    const std::size_t unnamed = named[DataSplit::none].size();
    require(unnamed <= few || unnamed <= files_.size() / 2,
            "in '{}', {} is named as training data and {} files name no split; rename the first to read all, "
            "or else name the files that you mean",
            folder_, a_few_of(named[DataSplit::train]), unnamed);
  }

  /// For a folder in which no training files stand beside another split.
  void train_on_unnamed(std::map<DataSplit, FileNames>& named) {
    if (!named.contains(DataSplit::none)) return;
    if (named.contains(DataSplit::train))
      fail(
          "in '{}', {} is named as training data and {} is not; rename the first to read all, or else name "
          "the files that you mean",
          folder_, a_few_of(named[DataSplit::train]), a_few_of(named[DataSplit::none]));
    named[DataSplit::train] = named[DataSplit::none];
    for (const auto& [split, use] : {std::pair(DataSplit::valid, "validation"), {DataSplit::test, "test"}}) {
      if (named.contains(split))
        warnings_.add(
            fmt::format("in '{}', the {} split is {}, by name; the other files are its training split",
                        folder_, use, a_few_of(named[split])));
    }
  }

  void leave_out(const FileNames& names, const std::string& reason) {
    if (!names.empty())
      warnings_.add(fmt::format("left out of '{}': {}; {}", folder_, a_few_of(names), reason));
  }

  std::vector<std::string> paths_of(FileNames names) const {
    for (std::string& name : names) name.insert(0, prefix_);
    return names;
  }

  std::string folder_, prefix_;
  Warnings& warnings_;
  FileNames files_, about_data_;
  std::set<std::filesystem::path> seen_;
};

}  // namespace

bool is_plain_folder(const std::string& folder) {
  return path_exists(folder + "/train.txt") && path_exists(folder + "/valid.txt");
}

FolderSplits splits_of_folder(const std::string& folder, Warnings& warnings) {
  FolderReader reader(folder, warnings);
  return is_plain_folder(folder) ? reader.read_plain() : reader.read();
}

}  // namespace tacet::internal
