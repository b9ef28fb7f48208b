#include "nn/readers/decompress.h"

#include <zlib.h>
#include <zstd.h>

#include <span>

#include "engine/check.h"

namespace tacet::internal {
namespace {

/// The loop round either library.
class Decompressor : public ByteStream {
 public:
  Decompressor(std::unique_ptr<ByteStream> packed, std::string path, const char* format)
      : packed_(std::move(packed)), path_(std::move(path)), format_(format) {}
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  std::string next() final {
    std::string piece(stream_piece_bytes, '\0');
    std::size_t filled = 0;
    while (filled < piece.size()) {
      if (used_ == input_.size()) {
        input_ = packed_->next();
        used_ = 0;
      }
      if (input_.empty() && between_streams_) break;
      const Progress made = decompress(std::span(input_).subspan(used_), std::span(piece).subspan(filled));
      require(!input_.empty() || made.written > 0 || made.ended_stream,
              "'{}' is cut short: its {} data stops in the middle; download or compress it again", path_,
              format_);
      used_ += made.read;
      filled += made.written;
      between_streams_ = made.ended_stream;
    }
    piece.resize(filled);
    return piece;
  }

 protected:
  struct Progress {
    std::size_t read, written;
    bool ended_stream;
  };

  virtual Progress decompress(std::span<char> from, std::span<char> to) = 0;

  [[noreturn]] void fail_as_damaged(const char* reason) const {
    fail("'{}' is not sound {} data ({}); download it again, or rename it if it is not compressed", path_,
         format_, reason);
  }

 private:
  std::unique_ptr<ByteStream> packed_;
  std::string path_;
  const char* format_;
  std::string input_;
  std::size_t used_ = 0;
  bool between_streams_ = false;
};

class GzipDecompressor final : public Decompressor {
 public:
  GzipDecompressor(std::unique_ptr<ByteStream> packed, const std::string& path)
      : Decompressor(std::move(packed), path, "gzip") {
    constexpr int gzip_header = 16;
    if (inflateInit2(&state_, MAX_WBITS + gzip_header) != Z_OK) throw std::bad_alloc();
  }
  ~GzipDecompressor() override { inflateEnd(&state_); }

 private:
  Progress decompress(std::span<char> from, std::span<char> to) override {
    // Tapes and some archivers pad the last block with zeros, and gzip itself skips them.
    if (follows_stream_ && !from.empty() && from[0] == '\0') return {1, 0, true};
    state_.next_in = reinterpret_cast<Bytef*>(from.data());
    state_.avail_in = static_cast<uInt>(from.size());
    state_.next_out = reinterpret_cast<Bytef*>(to.data());
    state_.avail_out = static_cast<uInt>(to.size());
    const int status = inflate(&state_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      fail_as_damaged(state_.msg != nullptr ? state_.msg : zError(status));
    follows_stream_ = status == Z_STREAM_END;
    if (follows_stream_) inflateReset(&state_);
    return {from.size() - state_.avail_in, to.size() - state_.avail_out, status == Z_STREAM_END};
  }

  z_stream state_{};
  bool follows_stream_ = false;
};

class ZstdDecompressor final : public Decompressor {
 public:
  ZstdDecompressor(std::unique_ptr<ByteStream> packed, const std::string& path)
      : Decompressor(std::move(packed), path, "zstd"), state_(ZSTD_createDCtx()) {
    if (state_ == nullptr) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(state_, ZSTD_d_windowLogMax, 31);  // large dumps are made with `zstd --long=31`
  }
  ~ZstdDecompressor() override { ZSTD_freeDCtx(state_); }

 private:
  Progress decompress(std::span<char> from, std::span<char> to) override {
    ZSTD_inBuffer input{from.data(), from.size(), 0};
    ZSTD_outBuffer output{to.data(), to.size(), 0};
    const std::size_t status = ZSTD_decompressStream(state_, &output, &input);
    if (ZSTD_isError(status) != 0) fail_as_damaged(ZSTD_getErrorName(status));
    return {input.pos, output.pos, status == 0};
  }

  ZSTD_DCtx* state_;
};

}  // namespace

std::unique_ptr<ByteStream> inside_gzip(std::unique_ptr<ByteStream> packed, const std::string& path) {
  return std::make_unique<GzipDecompressor>(std::move(packed), path);
}

std::unique_ptr<ByteStream> inside_zstd(std::unique_ptr<ByteStream> packed, const std::string& path) {
  return std::make_unique<ZstdDecompressor>(std::move(packed), path);
}

}  // namespace tacet::internal
