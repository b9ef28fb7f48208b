// Internal: the token files of nanoGPT and llm.c.
//
//   nanoGPT   nothing but 16-bit ids
//   llm.c     256 int32, then the ids. The first three are 20240520, 1, count for 16-bit ids,
//             and 20240801, 7, count for 32-bit ones.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "kernels/types.h"

namespace tacet::internal {

class MappedFile;

class TokenFile {
 public:
  /// Maps the file, and reads only its start. Throws, naming it, if that does not fit its size.
  explicit TokenFile(std::string path);
  /// For ids that came out of a compressed file.
  TokenFile(std::string path, std::string bytes);
  ~TokenFile();

  Index size() const { return size_; }
  /// Throws if an id is not below `vocabulary`.
  void copy(Index first, Index count, Index vocabulary, std::int32_t* to) const;
  /// Reads the whole file.
  Index largest_id() const;

 private:
  void read_layout();
  void require_bare_ids() const;
  std::uint32_t id_at(Index place) const;
  void release(Index first, Index count) const;

  std::string path_;
  std::unique_ptr<MappedFile> mapped_;
  std::string loaded_;
  std::string_view bytes_;  // of one of those two, and without the header once that is read
  Index id_bytes_ = 2, size_ = 0;
};

/// Whether a file that starts so has llm.c's header, or 16-bit ids that all stand for bytes.
bool starts_with_ids_of_bytes(std::string_view start);
/// A guess, since ids drawn evenly from all 65,536 look the same.
bool may_hold_8_bit_ids(std::string_view start);

}  // namespace tacet::internal
