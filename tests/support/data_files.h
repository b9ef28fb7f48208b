// The bytes of compressed files and token files, and a pipe, made up for tests.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tacet::testing {

std::string gzip_bytes(const std::string& bytes);
std::string zstd_bytes(const std::string& bytes);

/// Each id in this many bytes, with no header, as nanoGPT writes 2.
std::string bare_id_bytes(const std::vector<std::int32_t>& ids, std::size_t width = 2);
/// With llm.c's header for ids of 2 or 4 bytes.
std::string llm_c_bytes(const std::vector<std::int32_t>& ids, std::size_t width = 2);

/// A pipe into which a short text has been written, as a shell's `<(…)` gives it.
class FilledPipe {
 public:
  explicit FilledPipe(const std::string& bytes);
  ~FilledPipe();
  FilledPipe(const FilledPipe&) = delete;
  FilledPipe& operator=(const FilledPipe&) = delete;

  std::string path() const { return "/dev/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
};

}  // namespace tacet::testing
