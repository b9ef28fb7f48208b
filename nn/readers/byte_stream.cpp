#include "nn/readers/byte_stream.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "engine/check.h"
#include "engine/io/files.h"

namespace tacet::internal {
namespace {

class FileBytes final : public ByteStream {
 public:
  explicit FileBytes(const std::string& path) : file_(path) {}

  std::string next() override {
    std::string piece(std::min<std::uint64_t>(stream_piece_bytes, file_.size() - offset_), '\0');
    file_.read(offset_, piece.data(), piece.size());
    offset_ += piece.size();
    return piece;
  }

 private:
  InputFile file_;
  std::uint64_t offset_ = 0;
};

class PipeBytes final : public ByteStream {
 public:
  explicit PipeBytes(const std::string& path)
      : path_(path), descriptor_(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY)) {
    if (descriptor_ < 0) fail_to_read();
  }
  ~PipeBytes() override { ::close(descriptor_); }
  PipeBytes(const PipeBytes&) = delete;
  PipeBytes& operator=(const PipeBytes&) = delete;

  std::string next() override {
    std::string piece(stream_piece_bytes, '\0');
    std::size_t filled = 0;
    while (filled < piece.size() && !ended_) {
      const ssize_t got = ::read(descriptor_, piece.data() + filled, piece.size() - filled);
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail_to_read();
      ended_ = got == 0;
      filled += got;
    }
    piece.resize(filled);
    return piece;
  }

 private:
  [[noreturn]] void fail_to_read() const {
    fail("cannot read '{}': {}; check the path and its permissions", path_,
         std::generic_category().message(errno));
  }

  std::string path_;
  int descriptor_;
  bool ended_ = false;
};

class MemoryBytes final : public ByteStream {
 public:
  explicit MemoryBytes(std::shared_ptr<const std::string> bytes) : bytes_(std::move(bytes)) {}

  std::string next() override {
    std::string piece = bytes_->substr(offset_, stream_piece_bytes);
    offset_ += piece.size();
    return piece;
  }

 private:
  std::shared_ptr<const std::string> bytes_;
  std::size_t offset_ = 0;
};

}  // namespace

std::string ByteStream::rest() {
  std::string all;
  for (std::string piece = next(); !piece.empty(); piece = next()) all += piece;
  return all;
}

bool is_pipe(const std::string& path) {
  std::error_code ignored;
  return path == "-" || std::filesystem::is_fifo(path, ignored);
}

std::unique_ptr<ByteStream> open_bytes(const std::string& path) {
  require(path != "-" || ::isatty(STDIN_FILENO) == 0,
          "'-' reads standard input, which is a terminal; pipe a text into the command, or name a file");
  if (is_pipe(path)) return std::make_unique<PipeBytes>(path);
  return std::make_unique<FileBytes>(path);
}

std::unique_ptr<ByteStream> bytes_in_memory(std::shared_ptr<const std::string> bytes) {
  return std::make_unique<MemoryBytes>(std::move(bytes));
}

}  // namespace tacet::internal
