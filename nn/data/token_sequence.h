#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/types.h"

namespace tacet {

/// A long run of token ids, at 1, 2 or 4 bytes each. A cheap handle: copies and parts share memory.
class TokenSequence {
 public:
  TokenSequence() = default;
  TokenSequence(const std::vector<std::int32_t>& ids, Index vocabulary);

  Index size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int32_t operator[](Index place) const;
  /// Copies `count` ids out. Throws if they are not all there.
  void copy(Index first, Index count, std::int32_t* to) const;
  std::vector<std::int32_t> ids(Index first, Index count) const;
  TokenSequence part(Index first, Index count) const;
  /// Internal: a hash of the ids.
  std::uint64_t fingerprint() const;

  /// Internal, and only for a sequence that no other handle shares yet.
  void append(const std::vector<std::int32_t>& ids);

 private:
  void require_range(Index first, Index count) const;

  // Blocks of a fixed size, so that growing never copies, which would need the memory twice.
  std::shared_ptr<std::vector<std::vector<std::uint8_t>>> blocks_;
  Index id_bytes_ = 4, first_ = 0, size_ = 0;
};

}  // namespace tacet
