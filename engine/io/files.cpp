#include "engine/io/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>

#include "engine/check.h"

namespace tacet::internal {
namespace {

/// A rename survives a power cut only once its folder is on the disk too. Some file systems cannot do this,
/// and the file is whole either way, so a failure is no error.
void sync_folder_of(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path();
  const int descriptor = ::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

/// Opens the draft, empty, once no other writer has it; −1 on failure. The writer that we waited for has
/// renamed the file that we opened, and then we start again.
int open_draft(const std::string& draft) {
  while (true) {
    const int descriptor = ::open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (descriptor < 0) return -1;
    struct stat opened {
    }, named{};
    const bool moved = ::flock(descriptor, LOCK_EX) == 0 && ::fstat(descriptor, &opened) == 0 &&
                       (::stat(draft.c_str(), &named) != 0 || named.st_ino != opened.st_ino);
    if (!moved && ::ftruncate(descriptor, 0) == 0) return descriptor;
    ::close(descriptor);
    if (!moved) return -1;
  }
}

}  // namespace

void fail_on_file(const char* action, const std::string& path, int code) {
  const std::string line = fmt::format("cannot {} '{}'", action, path);
  const std::string reason = std::generic_category().message(code);
  if (code == ENOSPC || code == EDQUOT)
    throw std::runtime_error(line + ": the disk is full; free some space and try again");
  if (code == EIO || code == EFBIG) throw std::runtime_error(line + ": " + reason);
  fail("{}: {}; check the path and its permissions", line, reason);
}

void fail_as_damaged(const std::string& path, std::string_view fault) {
  fail("'{}' is damaged: {}; restore it from a good copy", path, fault);
}

void require_sound(bool holds, const std::string& path, std::string_view fault) {
  if (!holds) fail_as_damaged(path, fault);
}

bool path_exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail_on_file("create the folder", path, error.value());
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_on_file("read", path_);
  struct stat facts {};
  if (::fstat(descriptor_, &facts) != 0 || !S_ISREG(facts.st_mode)) {
    ::close(descriptor_);
    fail("cannot read '{}': it is {}; name a file", path_,
         S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
  }
  size_ = facts.st_size;
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::read(std::uint64_t offset, void* to, std::size_t count) const {
  for (std::size_t done = 0; done < count;) {
    const ssize_t got =
        ::pread(descriptor_, static_cast<char*>(to) + done, count - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_on_file("read", path_);
    require(got > 0, "'{}' became shorter while it was being read; try again", path_);
    done += got;
  }
}

std::string read_file(const std::string& path, std::uint64_t most_bytes) {
  const InputFile file(path);
  require(file.size() <= most_bytes, "'{}' has {} bytes, and such a file may have at most {}; check the path",
          path, file.size(), most_bytes);
  std::string bytes(file.size(), '\0');
  file.read(0, bytes.data(), bytes.size());
  return bytes;
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path_, error);
  // A rename would replace a device such as /dev/null, or a link, instead of writing to it.
  require(!std::filesystem::exists(status) || std::filesystem::is_regular_file(status),
          "cannot write '{}': it is a folder, a pipe or a device; name a file", path_);
  if (std::filesystem::exists(status) && std::filesystem::is_symlink(path_, error))
    path_ = std::filesystem::canonical(path_);
  // The draft's name is fixed, so that the next save clears away what a killed one left.
  draft_ = path_ + ".partial";
  descriptor_ = open_draft(draft_);
  if (descriptor_ < 0) fail_on_file("write", path_);
}

AtomicFile::~AtomicFile() {
  if (!draft_.empty()) ::unlink(draft_.c_str());
  if (descriptor_ >= 0) ::close(descriptor_);
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t done = ::write(descriptor_, bytes.data(), bytes.size());
    if (done < 0 && errno == EINTR) continue;
    if (done < 0) fail_on_file("write", path_);
    bytes.remove_prefix(done);
  }
}

void AtomicFile::commit() {
  if (::fsync(descriptor_) != 0 || std::rename(draft_.c_str(), path_.c_str()) != 0)
    fail_on_file("write", path_);
  draft_.clear();
  ::close(std::exchange(descriptor_, -1));
  sync_folder_of(path_);
}

void write_file(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace tacet::internal
