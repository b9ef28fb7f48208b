#include "nn/data/token_sequence.h"

#include <algorithm>
#include <cstring>

#include "engine/check.h"
#include "nn/readers/token_file.h"

namespace tacet {
namespace {

constexpr Index ids_per_block = Index{1} << 20;

/// Calls `visit` with a zero of the smallest unsigned type that holds every id.
template <class Visit>
void with_id_type(Index vocabulary, Visit visit) {
  if (vocabulary <= 1 << 8) return visit(std::uint8_t{});
  if (vocabulary <= 1 << 16) return visit(std::uint16_t{});
  return visit(std::uint32_t{});
}

}  // namespace

/// A token file, or else ids in memory. Those have a limit, so that growing never copies, which would need
/// the memory twice.
struct TokenSequence::Block {
  Index first = 0, size = 0;
  std::shared_ptr<const internal::TokenFile> file;
  std::vector<std::uint8_t> bytes;
};

struct TokenSequence::Store {
  std::vector<Block> blocks;
  std::vector<Index> document_starts;
};

TokenSequence::TokenSequence(const std::vector<std::int32_t>& ids, Index vocabulary)
    : vocabulary_(vocabulary) {
  append(ids);
}

TokenSequence::Store& TokenSequence::store() {
  if (!store_) store_ = std::make_shared<Store>();
  return *store_;
}

void TokenSequence::append(const std::vector<std::int32_t>& ids) {
  std::vector<Block>& blocks = store().blocks;
  for (Index done = 0; done < std::ssize(ids);) {
    if (blocks.empty() || blocks.back().file || blocks.back().size == ids_per_block)
      blocks.push_back({.first = size_});
    Block& block = blocks.back();
    const Index count = std::min(ids_per_block - block.size, std::ssize(ids) - done);
    with_id_type(vocabulary_, [&](auto id) {
      block.bytes.reserve(ids_per_block * sizeof id);
      block.bytes.resize((block.size + count) * sizeof id);
      std::uint8_t* to = block.bytes.data() + block.size * sizeof id;
      for (Index i = 0; i < count; ++i) {
        id = static_cast<decltype(id)>(ids[done + i]);
        std::memcpy(to + i * sizeof id, &id, sizeof id);
      }
    });
    done += count;
    block.size += count;
    size_ += count;
  }
}

void TokenSequence::append(std::shared_ptr<const internal::TokenFile> file) {
  const Index count = file->size();
  if (count > 0) store().blocks.push_back({size_, count, std::move(file)});
  size_ += count;
}

void TokenSequence::start_document(Index place) { store().document_starts.push_back(place); }

void TokenSequence::require_range(Index first, Index count) const {
  require(first >= 0 && count >= 0 && count <= size_ - first, "there are {} tokens, not {} from place {}",
          size_, count, first);
}

template <class Visit>
void TokenSequence::for_each_block(Index first, Index count, Visit visit) const {
  require_range(first, count);
  if (count == 0) return;
  Index place = first_ + first;
  const Index end = place + count;
  const auto ends_before = [&](const Block& block) { return block.first + block.size <= place; };
  auto block = std::partition_point(store_->blocks.begin(), store_->blocks.end(), ends_before);
  for (; place < end; ++block) {
    const Index taken = std::min(end, block->first + block->size) - place;
    visit(*block, place - block->first, taken);
    place += taken;
  }
}

void TokenSequence::copy(Index first, Index count, std::int32_t* to) const {
  for_each_block(first, count, [&](const Block& block, Index place, Index taken) {
    if (block.file) {
      block.file->copy(place, taken, vocabulary_, to);
    } else {
      with_id_type(vocabulary_, [&](auto id) {
        for (Index i = 0; i < taken; ++i) {
          std::memcpy(&id, &block.bytes[(place + i) * sizeof id], sizeof id);
          to[i] = static_cast<std::int32_t>(id);
        }
      });
    }
    to += taken;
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

bool TokenSequence::has_token_files() const {
  bool found = false;
  for_each_block(0, size_, [&](const Block& block, Index, Index) { found = found || block.file; });
  return found;
}

std::uint64_t TokenSequence::fingerprint() const {
  constexpr Index most_hashed_whole = Index{1} << 24;
  constexpr Index samples = 16;
  constexpr Index ids_per_sample = 2048;
  std::uint64_t hash = 0xCBF29CE484222325;  // FNV-1a, a number at a time
  const auto add_number = [&](Index number) {
    hash = (hash ^ static_cast<std::uint64_t>(number)) * 0x100000001B3;
  };
  const auto add_ids = [&](Index first, Index count) {
    for (Index done = 0; done < count; done += ids_per_block) {
      for (const std::int32_t id : ids(first + done, std::min(ids_per_block, count - done))) add_number(id);
    }
  };
  for_each_block(0, size_, [&](const Block& block, Index place, Index count) {
    const Index first = block.first + place - first_;
    if (block.file && size_ > most_hashed_whole && count > samples * ids_per_sample) {
      add_number(count);
      for (Index sample = 0; sample < samples; ++sample)
        add_ids(first + (count - ids_per_sample) * sample / (samples - 1), ids_per_sample);
    } else {
      add_ids(first, count);
    }
  });
  if (is_separated_) {
    for (const Index start : document_starts()) add_number(start);
  }
  return hash;
}

TokenSequence TokenSequence::separated(std::optional<std::int32_t> end_of_text) const {
  TokenSequence view = *this;
  view.is_separated_ = true;
  view.end_of_text_ = end_of_text;
  return view;
}

void TokenSequence::number_documents(Index first, Index count, std::int32_t* to) const {
  const std::vector<std::int32_t> window = ids(first, count);
  const std::vector<Index> starts = part(first, count).document_starts();
  std::int32_t number = 0;
  for (Index t = 0; t < count; ++t) {
    const bool is_marked = t > 0 && window[t] == end_of_text_;
    if (is_marked || std::binary_search(starts.begin(), starts.end(), t)) ++number;
    to[t] = number;
  }
}

std::vector<Index> TokenSequence::document_starts() const {
  if (empty()) return {};
  const std::vector<Index>& all = store_->document_starts;
  std::vector<Index> starts(std::upper_bound(all.begin(), all.end(), first_),
                            std::lower_bound(all.begin(), all.end(), first_ + size_));
  for (Index& start : starts) start -= first_;
  return starts;
}

}  // namespace tacet
