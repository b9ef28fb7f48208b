#include "nn/readers/file_name.h"

#include <filesystem>

#include "engine/check.h"

namespace tacet::internal {

FileName::FileName(const std::string& path) {
  std::string lower = std::filesystem::path(path).filename();
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  std::filesystem::path name = lower;
  if (name.extension() == ".gz") compression = Compression::gzip;
  if (name.extension() == ".zst" || name.extension() == ".zstd") compression = Compression::zstd;
  if (compression != Compression::none) name = name.stem();
  inner = name;
  stem = name.stem();
  extension = name.extension();
}

std::string a_few_of(const std::vector<std::string>& names) {
  constexpr std::size_t most_shown = 4;
  if (names.size() <= most_shown) return listed(names);
  return fmt::format("{} and {} more", listed({names.begin(), names.begin() + most_shown}),
                     names.size() - most_shown);
}

}  // namespace tacet::internal
