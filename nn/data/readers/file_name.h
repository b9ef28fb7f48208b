// Internal: what a file's name says about it, in any letter case.
#pragma once

#include <string>

namespace tacet::internal {

enum class Compression { none, gzip, zstd };

/// "data/Web.JSONL.gz" has gzip, the inner name "web.jsonl", its stem "web" and its extension ".jsonl".
struct FileName {
  explicit FileName(const std::string& path);

  Compression compression = Compression::none;
  std::string inner, stem, extension;
};

}  // namespace tacet::internal
