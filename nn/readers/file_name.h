// Internal: what a file's name says about it, in any letter case: its format, its compression and its split.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace tacet::internal {

enum class Compression { none, gzip, zstd };

/// "data/Web.JSONL.gz" has gzip, the inner name "web.jsonl", its stem "web" and its extension ".jsonl".
struct FileName {
  explicit FileName(const std::string& path);

  bool says_json_lines() const {
    return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  }
  bool says_token_ids() const { return extension == ".bin"; }

  Compression compression = Compression::none;
  std::string inner, stem, extension;
};

enum class DataSplit { none, train, valid, test };

/// "training", "validation" or "test".
std::string name_of_split(DataSplit split);

/// Those that whole words of a relative path name, as in "fineweb_train_01.bin", "myTestSet" or "val/a.txt".
std::set<DataSplit> splits_in_name(const std::string& path);

/// For messages: "a, b, c, d and 5 more".
std::string a_few_of(const std::vector<std::string>& names);

}  // namespace tacet::internal
