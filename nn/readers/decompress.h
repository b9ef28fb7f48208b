// Internal: what is inside a .gz or a .zst, by way of zlib and zstd.
#pragma once

#include "nn/readers/byte_stream.h"

namespace tacet::internal {

/// Both read on through streams that follow each other, as `cat a.gz b.gz` leaves them. They throw, naming
/// `path`, if the data is damaged or ends early.
std::unique_ptr<ByteStream> inside_gzip(std::unique_ptr<ByteStream> packed, const std::string& path);
std::unique_ptr<ByteStream> inside_zstd(std::unique_ptr<ByteStream> packed, const std::string& path);

}  // namespace tacet::internal
