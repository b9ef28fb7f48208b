// Internal: a file as memory. The system reads a page when it is first touched.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tacet::internal {

class MappedFile {
 public:
  /// It keeps no descriptor, so thousands may be open.
  explicit MappedFile(std::string path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return {start_, size_}; }

  /// Touching a page that the file has lost would end the process with no message, so ask this first.
  void require_same_size() const;
  /// Whether the system should read ahead. It starts out not to.
  void expect_reads_in_order(bool in_order) const;
  /// Lets go of the pages round this part of `bytes`. The system's cache keeps them while it has room.
  void release(std::string_view part) const;

 private:
  std::string path_;
  char* start_ = nullptr;
  std::size_t size_ = 0;
  std::uint64_t inode_ = 0;
};

}  // namespace tacet::internal
