// Internal: the bytes of a file or a pipe, or what is compressed in them, a piece at a time.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace tacet::internal {

inline constexpr std::size_t stream_piece_bytes = 1 << 20;

/// Each call returns the next `stream_piece_bytes`, or fewer if that is all. It is empty at the end.
using ByteStream = std::function<std::string()>;

std::string read_to_end(const ByteStream& next);

/// Whether `path` can be read only once: a pipe, or "-" for standard input.
bool is_pipe(const std::string& path);

/// Throws, naming the path, if it cannot be read.
ByteStream open_bytes(const std::string& path);
ByteStream bytes_in_memory(std::shared_ptr<const std::string> bytes);

/// Both read on through streams that follow each other, as `cat a.gz b.gz` leaves them. They throw, naming
/// `path`, if the data is damaged or ends early.
ByteStream inside_gzip(ByteStream packed, const std::string& path);
ByteStream inside_zstd(ByteStream packed, const std::string& path);

}  // namespace tacet::internal
