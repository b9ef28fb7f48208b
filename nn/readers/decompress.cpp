// What is inside a .gz or a .zst, by way of zlib and zstd.
#include <zlib.h>
#include <zstd.h>

#include <span>

#include "engine/check.h"
#include "nn/readers/byte_stream.h"

namespace tacet::internal {
namespace {

/// What one call of either library has done.
struct Progress {
  std::size_t read = 0, written = 0;
  bool ended_stream = false;
  const char* damage = nullptr;  // the library's words for it, if there is any
};

/// The ByteStream round either library.
struct Decompressor {
  ByteStream packed;
  std::string path;
  const char* format;
  std::function<Progress(std::span<char> from, std::span<char> to, bool between_streams)> decompress;

  std::string input;
  std::size_t used = 0;
  bool between_streams = false;

  std::string operator()() {
    std::string piece(stream_piece_bytes, '\0');
    std::size_t filled = 0;
    while (filled < piece.size()) {
      if (used == input.size()) {
        input = packed();
        used = 0;
      }
      if (input.empty() && between_streams) break;
      const Progress made =
          decompress(std::span(input).subspan(used), std::span(piece).subspan(filled), between_streams);
      require(made.damage == nullptr,
              "'{}' is not sound {} data ({}); download it again, or rename it if it is not compressed", path,
              format, made.damage);
      require(!input.empty() || made.written > 0 || made.ended_stream,
              "'{}' is cut short: its {} data stops in the middle; download or compress it again", path,
              format);
      used += made.read;
      filled += made.written;
      between_streams = made.ended_stream;
    }
    piece.resize(filled);
    return piece;
  }
};

}  // namespace

ByteStream inside_gzip(ByteStream packed, const std::string& path) {
  constexpr int gzip_header = 16;
  const std::shared_ptr<z_stream> state(new z_stream{}, [](z_stream* ended) {
    inflateEnd(ended);
    delete ended;
  });
  if (inflateInit2(state.get(), MAX_WBITS + gzip_header) != Z_OK) throw std::bad_alloc();
  const auto decompress = [state](std::span<char> from, std::span<char> to,
                                  bool between_streams) -> Progress {
    // Tapes and some archivers pad the last block with zeros, and gzip itself skips them.
    if (between_streams && from[0] == '\0') return {.read = 1, .ended_stream = true};
    state->next_in = reinterpret_cast<Bytef*>(from.data());
    state->avail_in = static_cast<uInt>(from.size());
    state->next_out = reinterpret_cast<Bytef*>(to.data());
    state->avail_out = static_cast<uInt>(to.size());
    const int status = inflate(state.get(), Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      return {.damage = state->msg != nullptr ? state->msg : zError(status)};
    if (status == Z_STREAM_END) inflateReset(state.get());
    return {from.size() - state->avail_in, to.size() - state->avail_out, status == Z_STREAM_END};
  };
  return Decompressor{std::move(packed), path, "gzip", decompress};
}

ByteStream inside_zstd(ByteStream packed, const std::string& path) {
  const std::shared_ptr<ZSTD_DCtx> state(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!state) throw std::bad_alloc();
  ZSTD_DCtx_setParameter(state.get(), ZSTD_d_windowLogMax, 31);  // large dumps are made with `zstd --long=31`
  const auto decompress = [state](std::span<char> from, std::span<char> to, bool) -> Progress {
    ZSTD_inBuffer input{from.data(), from.size(), 0};
    ZSTD_outBuffer output{to.data(), to.size(), 0};
    const std::size_t status = ZSTD_decompressStream(state.get(), &output, &input);
    if (ZSTD_isError(status) != 0) return {.damage = ZSTD_getErrorName(status)};
    return {input.pos, output.pos, status == 0};
  };
  return Decompressor{std::move(packed), path, "zstd", decompress};
}

}  // namespace tacet::internal
