#include "nn/readers/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "engine/check.h"
#include "engine/io/files.h"

namespace tacet::internal {

MappedFile::MappedFile(std::string path) : path_(std::move(path)) {
  const InputFile file(path_);
  size_ = file.size();
  if (size_ == 0) return;
  void* start = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (start == MAP_FAILED)
    fail("cannot map '{}' into memory: {}; raise `ulimit -v`, or copy it to a local disk", path_,
         std::generic_category().message(errno));
  start_ = static_cast<char*>(start);
  expect_reads_in_order(false);
  struct stat facts {};
  ::fstat(file.descriptor(), &facts);
  inode_ = facts.st_ino;
}

MappedFile::~MappedFile() {
  if (size_ > 0) ::munmap(start_, size_);
}

/// A file that was moved, deleted or replaced stays whole for as long as it is mapped.
void MappedFile::require_same_size() const {
  struct stat facts {};
  const bool is_ours = ::stat(path_.c_str(), &facts) == 0 && facts.st_ino == inode_;
  require(!is_ours || static_cast<std::size_t>(facts.st_size) == size_,
          "'{}' changed while it was being read; put it back as it was, and try again", path_);
}

void MappedFile::expect_reads_in_order(bool in_order) const {
  ::madvise(start_, size_, in_order ? MADV_SEQUENTIAL : MADV_RANDOM);
}

void MappedFile::release(std::string_view part) const {
  constexpr std::size_t stretch = 2 << 20;  // touching one page may bring in its neighbours, up to this far
  const auto offset = static_cast<std::size_t>(part.data() - start_);
  const std::size_t begin = offset / stretch * stretch;
  const std::size_t end = std::min(size_, ((offset + part.size()) / stretch + 1) * stretch);
  ::madvise(start_ + begin, end - begin, MADV_DONTNEED);
}

}  // namespace tacet::internal
