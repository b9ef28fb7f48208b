#include "nn/data/readers/splits.h"

#include <algorithm>
#include <filesystem>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/data/readers/folder.h"

namespace tacet::internal {
namespace {

/// The same for two paths to one file. Empty if there is none.
std::string true_path(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored);
}

}  // namespace

Splits::Splits(DataRequest request, bool as_bytes) : request_(std::move(request)), as_bytes_(as_bytes) {
  require_pipes_once();
  name_by_hand(request_.valid, valid);
  name_by_hand(request_.test, test);
  for (const Source& source : valid) named_by_hand_.insert(true_path(source.path()));
  named_by_hand_.erase("");
  for (const Source& source : test) {
    if (named_by_hand_.contains(true_path(source.path())))
      warnings.add(fmt::format("'{}' both chooses the best weights and tests them", source.path()));
  }
  for (const Source& source : test) named_by_hand_.insert(true_path(source.path()));
  named_by_hand_.erase("");
  for (const std::string& path : request_.data) add_data(path);
  if (request_.data.empty()) add_data("");
  require(!train.empty(), "'{}' holds no training data, only validation or test files; name some more",
          listed(request_.data));

  const std::vector<Source*> sources = all();
  const auto has_keys = [](const Source* source) { return source->format() == Source::Format::json_lines; };
  require(request_.text_key.empty() || std::any_of(sources.begin(), sources.end(), has_keys),
          "the key '{}' has no meaning, as no file is a .jsonl, a .json or a pipe; convert the data to JSON "
          "Lines, or name no key",
          request_.text_key);
}

std::vector<Source*> Splits::all() {
  std::vector<Source*> sources;
  for (Sources* split : {&train, &valid, &test}) {
    for (Source& source : *split) sources.push_back(&source);
  }
  return sources;
}

bool Splits::is_plain() {
  const std::vector<Source*> sources = all();
  return !has_walked_folder_ && request_.valid.empty() && request_.test.empty() &&
         std::all_of(sources.begin(), sources.end(), std::mem_fn(&Source::is_plain_file));
}

void Splits::require_pipes_once() const {
  const std::vector<std::string> paths = request_.paths();
  for (const std::string& path : paths) {
    require(!is_pipe(path) || std::count(paths.begin(), paths.end(), path) == 1,
            "'{}' is a pipe, which can be read only once; name it once, or save it to a file", path);
  }
}

void Splits::add_data(const std::string& path) {
  if (path == "-" || !is_folder(path)) {
    require(!named_by_hand_.contains(true_path(path)),
            "'{}' is named both as training data and as held out; name it once", path);
    train.emplace_back(path, request_, as_bytes_, warnings);
    return;
  }
  require(request_.reader > 1 || is_plain_folder(path),
          "the folder '{}' needs train.txt and valid.txt, as when the run began; or else name one text file",
          path);
  FolderSplits files = splits_of_folder(path, warnings);
  // A file that is held out by hand must not be trained on.
  for (std::vector<std::string>* split : {&files.train, &files.valid, &files.test})
    std::erase_if(*split, [&](const std::string& file) { return named_by_hand_.contains(true_path(file)); });
  const auto give_way = [&](std::vector<std::string>& own, const char* split) {
    if (!own.empty())
      warnings.add(fmt::format("left out of '{}': its {} split, as another is named", path, split));
    own.clear();
  };
  if (!request_.valid.empty()) give_way(files.valid, "validation");
  if (!request_.test.empty()) give_way(files.test, "test");
  add_files(path, files.train, train);
  add_files(path, files.valid, valid);
  add_files(path, files.test, test);
}

/// A folder gives its files of that split, or all of them if they are not divided.
void Splits::name_by_hand(const std::vector<std::string>& paths, Sources& split) {
  for (const std::string& path : paths) {
    if (path == "-" || !is_folder(path)) {
      split.emplace_back(path, request_, as_bytes_, warnings);
      continue;
    }
    const FolderSplits files = splits_of_folder(path, warnings);
    const std::vector<std::string>& own = &split == &valid ? files.valid : files.test;
    const std::vector<std::string>& other = &split == &valid ? files.test : files.valid;
    require(!own.empty() || other.empty() || files.train.empty(),
            "the folder '{}' has splits, but no {} split; name the files that you mean", path,
            &split == &valid ? "validation" : "test");
    add_files(path, !own.empty() ? own : !other.empty() ? other : files.train, split);
  }
}

void Splits::add_files(const std::string& folder, const std::vector<std::string>& files, Sources& split) {
  const bool is_walked = !is_plain_folder(folder);
  has_walked_folder_ = has_walked_folder_ || is_walked;
  for (const std::string& file : files) {
    require(!is_pipe(file), "'{}' is a pipe inside a folder; name it by itself, or remove it", file);
    Source& source = split.emplace_back(file, request_, as_bytes_, warnings);
    if (is_walked) source.allow_empty();
  }
}

}  // namespace tacet::internal
