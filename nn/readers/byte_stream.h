// Internal: the bytes of a file or a pipe, a piece at a time.
#pragma once

#include <memory>
#include <string>

namespace tacet::internal {

inline constexpr std::size_t stream_piece_bytes = 1 << 20;

class ByteStream {
 public:
  virtual ~ByteStream() = default;
  /// `stream_piece_bytes` more, or fewer if that is all. Empty at the end.
  virtual std::string next() = 0;
  /// All that is left.
  std::string rest();
};

/// Whether `path` can be read only once: a pipe, or "-" for standard input.
bool is_pipe(const std::string& path);

/// Throws, naming the path, if it cannot be read.
std::unique_ptr<ByteStream> open_bytes(const std::string& path);
std::unique_ptr<ByteStream> bytes_in_memory(std::shared_ptr<const std::string> bytes);

}  // namespace tacet::internal
