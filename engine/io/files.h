// Internal: reading files with errors that name them, and writing files that a crash cannot leave half done.
// A path that cannot be used is bad input, and throws Error. A full or failing disk is not, and throws
// std::runtime_error.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tacet::internal {

/// Reports a system call's failure as the disk's fault or as the path's.
[[noreturn]] void fail_on_file(const char* action, const std::string& path, int code = errno);
/// For a file that does not hold what its format demands. `fault` is such as "it has no vocabulary".
[[noreturn]] void fail_as_damaged(const std::string& path, std::string_view fault);
void require_sound(bool holds, const std::string& path, std::string_view fault);

bool path_exists(const std::string& path);
bool is_folder(const std::string& path);
/// Creates the folder and its parents, unless they exist.
void make_folder(const std::string& path);

/// A regular file, open for reading.
class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  int descriptor() const { return descriptor_; }
  /// Reads exactly `count` bytes.
  void read(std::uint64_t offset, void* to, std::size_t count) const;

 private:
  std::string path_;
  int descriptor_;
  std::uint64_t size_ = 0;
};

/// A larger file is refused before it is read.
std::string read_file(const std::string& path, std::uint64_t most_bytes = std::uint64_t{256} << 20);

/// Writes beside `path`, and takes its place only at `commit`, once every byte is on the disk. Until then,
/// and if anything fails, what was at `path` stays as it was.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  void commit();

 private:
  std::string path_, draft_;
  int descriptor_ = -1;
};

/// A whole file at once, through AtomicFile.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace tacet::internal
