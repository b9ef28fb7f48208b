#include "nn/data/readers/file_name.h"

#include <filesystem>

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

}  // namespace tacet::internal
