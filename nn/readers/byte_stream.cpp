#include "nn/readers/byte_stream.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "engine/check.h"
#include "engine/io/files.h"

namespace tacet::internal {
namespace {

ByteStream bytes_of_file(const std::string& path) {
  return [file = std::make_shared<InputFile>(path), offset = std::uint64_t{0}]() mutable {
    std::string piece(std::min<std::uint64_t>(stream_piece_bytes, file->size() - offset), '\0');
    file->read(offset, piece.data(), piece.size());
    offset += piece.size();
    return piece;
  };
}

ByteStream bytes_of_pipe(const std::string& path) {
  std::FILE* opened = path == "-" ? ::fdopen(::dup(STDIN_FILENO), "r") : std::fopen(path.c_str(), "r");
  if (opened == nullptr) fail_on_file("read", path);
  return [path, pipe = std::shared_ptr<std::FILE>(opened, std::fclose)] {
    std::string piece(stream_piece_bytes, '\0');
    std::size_t filled = 0;
    while (filled < piece.size() && std::feof(pipe.get()) == 0) {
      filled += std::fread(piece.data() + filled, 1, piece.size() - filled, pipe.get());
      if (std::ferror(pipe.get()) == 0) continue;
      if (errno != EINTR) fail_on_file("read", path);
      std::clearerr(pipe.get());
    }
    piece.resize(filled);
    return piece;
  };
}

}  // namespace

std::string read_to_end(const ByteStream& next) {
  std::string all;
  for (std::string piece = next(); !piece.empty(); piece = next()) all += piece;
  return all;
}

bool is_pipe(const std::string& path) {
  std::error_code ignored;
  return path == "-" || std::filesystem::is_fifo(path, ignored);
}

ByteStream open_bytes(const std::string& path) {
  require(path != "-" || ::isatty(STDIN_FILENO) == 0,
          "'-' reads standard input, which is a terminal; pipe a text into the command, or name a file");
  return is_pipe(path) ? bytes_of_pipe(path) : bytes_of_file(path);
}

ByteStream bytes_in_memory(std::shared_ptr<const std::string> bytes) {
  return [all = std::move(bytes), offset = std::size_t{0}]() mutable {
    std::string piece = all->substr(offset, stream_piece_bytes);
    offset += piece.size();
    return piece;
  };
}

}  // namespace tacet::internal
