#include "nn/data/token_sequence.h"

#include <algorithm>
#include <cstring>

#include "engine/check.h"

namespace tacet {
namespace {

constexpr Index ids_per_block = Index{1} << 20;

/// Calls `visit` with a zero of the unsigned type that has this many bytes.
template <class Visit>
void with_id_type(Index bytes, Visit visit) {
  if (bytes == 1) return visit(std::uint8_t{});
  if (bytes == 2) return visit(std::uint16_t{});
  return visit(std::uint32_t{});
}

}  // namespace

TokenSequence::TokenSequence(const std::vector<std::int32_t>& ids, Index vocabulary)
    : id_bytes_(vocabulary <= 1 << 8    ? 1
                : vocabulary <= 1 << 16 ? 2
                                        : 4) {
  append(ids);
}

void TokenSequence::append(const std::vector<std::int32_t>& ids) {
  if (!blocks_) blocks_ = std::make_shared<std::vector<std::vector<std::uint8_t>>>();
  for (std::size_t done = 0; done < ids.size();) {
    const Index used = size_ % ids_per_block;
    const Index count = std::min(ids_per_block - used, static_cast<Index>(ids.size() - done));
    if (used == 0) blocks_->emplace_back().reserve(ids_per_block * id_bytes_);
    blocks_->back().resize((used + count) * id_bytes_);
    std::uint8_t* to = blocks_->back().data() + used * id_bytes_;
    with_id_type(id_bytes_, [&](auto id) {
      for (Index i = 0; i < count; ++i) {
        id = static_cast<decltype(id)>(ids[done + i]);
        std::memcpy(to + i * sizeof id, &id, sizeof id);
      }
    });
    done += count;
    size_ += count;
  }
}

void TokenSequence::require_range(Index first, Index count) const {
  require(first >= 0 && count >= 0 && count <= size_ - first, "there are {} tokens, not {} from place {}",
          size_, count, first);
}

void TokenSequence::copy(Index first, Index count, std::int32_t* to) const {
  require_range(first, count);
  with_id_type(id_bytes_, [&](auto id) {
    for (Index i = 0, place = first_ + first; i < count; ++i, ++place) {
      std::memcpy(&id, &(*blocks_)[place / ids_per_block][place % ids_per_block * sizeof id], sizeof id);
      to[i] = static_cast<std::int32_t>(id);
    }
  });
}

std::int32_t TokenSequence::operator[](Index place) const {
  std::int32_t id = 0;
  copy(place, 1, &id);
  return id;
}

std::vector<std::int32_t> TokenSequence::ids(Index first, Index count) const {
  require_range(first, count);
  std::vector<std::int32_t> found(count);
  copy(first, count, found.data());
  return found;
}

TokenSequence TokenSequence::part(Index first, Index count) const {
  require_range(first, count);
  TokenSequence view = *this;
  view.first_ += first;
  view.size_ = count;
  return view;
}

std::uint64_t TokenSequence::fingerprint() const {
  std::uint64_t hash = 0xCBF29CE484222325;  // FNV-1a, an id at a time
  for (Index first = 0; first < size_; first += ids_per_block) {
    for (const std::int32_t id : ids(first, std::min(ids_per_block, size_ - first)))
      hash = (hash ^ static_cast<std::uint64_t>(id)) * 0x100000001B3;
  }
  return hash;
}

}  // namespace tacet
