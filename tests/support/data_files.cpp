#include "tests/support/data_files.h"

#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <array>
#include <stdexcept>

namespace tacet::testing {

std::string gzip_bytes(const std::string& bytes) {
  z_stream state{};
  deflateInit2(&state, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string input = bytes;
  std::string packed(deflateBound(&state, input.size()), '\0');
  state.next_in = reinterpret_cast<Bytef*>(input.data());
  state.avail_in = static_cast<uInt>(input.size());
  state.next_out = reinterpret_cast<Bytef*>(packed.data());
  state.avail_out = static_cast<uInt>(packed.size());
  deflate(&state, Z_FINISH);
  packed.resize(state.total_out);
  deflateEnd(&state);
  return packed;
}

std::string zstd_bytes(const std::string& bytes) {
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1));
  return packed;
}

std::string bare_id_bytes(const std::vector<std::int32_t>& ids, std::size_t width) {
  std::string bytes;
  for (const std::int64_t id : ids) bytes.append(reinterpret_cast<const char*>(&id), width);
  return bytes;
}

std::string llm_c_bytes(const std::vector<std::int32_t>& ids, std::size_t width) {
  std::vector<std::int32_t> header{width == 2 ? 20240520 : 20240801, width == 2 ? 1 : 7,
                                   static_cast<std::int32_t>(ids.size())};
  header.resize(256);
  return bare_id_bytes(header, 4) + bare_id_bytes(ids, width);
}

FilledPipe::FilledPipe(const std::string& bytes) {
  std::array<int, 2> ends{};
  if (::pipe(ends.data()) != 0 || ::write(ends[1], bytes.data(), bytes.size()) != std::ssize(bytes))
    throw std::runtime_error("cannot fill a pipe");
  ::close(ends[1]);
  descriptor_ = ends[0];
}

FilledPipe::~FilledPipe() { ::close(descriptor_); }

}  // namespace tacet::testing
