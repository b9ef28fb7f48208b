// Internal: the token files of nanoGPT and llm.c.
//
//   nanoGPT   nothing but ids, of 16 bits unless the user says otherwise
//   llm.c     256 int32, then the ids. The first three are 20240520, 1, count for 16-bit ids,
//             and 20240801, 7, count for 32-bit ones.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/types.h"

namespace tacet::internal {

class MappedFile;

template <class Number>
Number number_in(std::string_view bytes, Index place) {
  Number number = 0;
  std::memcpy(&number, bytes.data() + place * sizeof number, sizeof number);
  return number;
}

class TokenFile {
 public:
  /// Maps the file, and reads only a sample. `id_bytes` is the width of an id, if the user has said it.
  /// Throws, naming the file, if it is damaged or plainly holds something else.
  TokenFile(std::string path, std::optional<Index> id_bytes);
  /// For ids that came out of a compressed file or a pipe.
  TokenFile(std::string path, std::optional<Index> id_bytes, std::string bytes);
  ~TokenFile();

  Index size() const { return size_; }
  /// Throws if an id is not below `vocabulary`.
  void copy(Index first, Index count, Index vocabulary, std::int32_t* to) const;
  /// Reads the whole file.
  Index largest_id() const;

 private:
  void read_layout(std::optional<Index> said_bytes);
  void read_header();
  std::string sample() const;
  std::uint32_t id_at(Index place) const;
  void release(Index first, Index count) const;

  std::string path_;
  std::unique_ptr<MappedFile> mapped_;
  std::string loaded_;
  std::string_view bytes_;  // of one of those two, and without the header once that is read
  Index id_bytes_ = 2, size_ = 0;
};

}  // namespace tacet::internal
