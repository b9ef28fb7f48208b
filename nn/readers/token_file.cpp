#include "nn/readers/token_file.h"

#include <algorithm>
#include <utility>

#include "engine/check.h"
#include "nn/readers/foreign_formats.h"
#include "nn/readers/mapped_file.h"

namespace tacet::internal {
namespace {

constexpr std::size_t token_header_bytes = 256 * sizeof(std::int32_t);

/// Each of llm.c's files, its weights too, starts with a date of 2024 and a small version.
bool has_llm_c_header(std::string_view bytes) {
  return bytes.size() >= 2 * sizeof(std::uint32_t) && number_in<std::uint32_t>(bytes, 0) / 10000 == 2024 &&
         number_in<std::uint32_t>(bytes, 1) < 256;
}

}  // namespace

TokenFile::TokenFile(std::string path, std::optional<Index> id_bytes)
    : path_(std::move(path)), mapped_(std::make_unique<MappedFile>(path_)), bytes_(mapped_->bytes()) {
  read_layout(id_bytes);
  release(0, size_);
}

TokenFile::TokenFile(std::string path, std::optional<Index> id_bytes, std::string bytes)
    : path_(std::move(path)), loaded_(std::move(bytes)), bytes_(loaded_) {
  read_layout(id_bytes);
}

TokenFile::~TokenFile() = default;

void TokenFile::read_layout(std::optional<Index> said_bytes) {
  require(!bytes_.empty(), "'{}' is empty; give a file with token ids in it", path_);
  if (has_llm_c_header(bytes_)) {
    read_header();
    require(said_bytes.value_or(id_bytes_) == id_bytes_,
            "'{}' has llm.c's header for {}-bit ids; name that format, or none", path_, 8 * id_bytes_);
    return;
  }
  id_bytes_ = said_bytes.value_or(2);
  size_ = std::ssize(bytes_) / id_bytes_;
  require(std::ssize(bytes_) % id_bytes_ == 0,
          "'{}' has {} bytes, so it does not hold {}-bit ids; download it again, or {}", path_, bytes_.size(),
          8 * id_bytes_, advice().name_format);
  if (!said_bytes) require_16_bit_ids(path_, sample());
}

/// Blocks from all over the file, since its start may be nothing but padding.
std::string TokenFile::sample() const {
  constexpr std::size_t blocks = 32;
  constexpr std::size_t block_bytes = 4096;
  if (bytes_.size() <= blocks * block_bytes) return std::string(bytes_);
  std::string taken;
  for (std::size_t block = 0; block < blocks; ++block)
    taken += bytes_.substr(bytes_.size() / block_bytes * block / blocks * block_bytes, block_bytes);
  return taken;
}

void TokenFile::read_header() {
  const auto magic = number_in<std::uint32_t>(bytes_, 0);
  const auto version = number_in<std::uint32_t>(bytes_, 1);
  const bool is_wide = magic == 20240801 && version == 7;
  require(
      is_wide || (magic == 20240520 && version == 1),
      "'{}' is a file of llm.c that begins {}, {}, but token files begin 20240520, 1 or 20240801, 7; name "
      "one of those",
      path_, magic, version);
  require(bytes_.size() >= token_header_bytes, "'{}' is cut short in its header; make or download it again",
          path_);
  id_bytes_ = is_wide ? 4 : 2;
  size_ = number_in<std::uint32_t>(bytes_, 2);
  bytes_.remove_prefix(token_header_bytes);
  require(
      std::ssize(bytes_) == size_ * id_bytes_,
      "'{}' is damaged: its header counts {} ids of {} bytes, but {} bytes follow; make or download it again",
      path_, size_, id_bytes_, bytes_.size());
}

std::uint32_t TokenFile::id_at(Index place) const {
  if (id_bytes_ == 1) return number_in<std::uint8_t>(bytes_, place);
  return id_bytes_ == 2 ? number_in<std::uint16_t>(bytes_, place) : number_in<std::uint32_t>(bytes_, place);
}

void TokenFile::copy(Index first, Index count, Index vocabulary, std::int32_t* to) const {
  if (mapped_) mapped_->require_same_size();
  for (Index i = 0; i < count; ++i) {
    const std::uint32_t id = id_at(first + i);
    require(id < vocabulary, "'{}' has the id {} at place {}, beyond the vocabulary of {}; {}", path_, id,
            first + i, vocabulary, advice().name_file_tokenizer);
    to[i] = static_cast<std::int32_t>(id);
  }
  release(first, count);
}

Index TokenFile::largest_id() const {
  constexpr Index ids_at_once = 1 << 22;
  std::uint32_t largest = 0;
  if (mapped_) mapped_->expect_reads_in_order(true);
  for (Index first = 0; first < size_; first += ids_at_once) {
    const Index count = std::min(ids_at_once, size_ - first);
    for (Index place = first; place < first + count; ++place) largest = std::max(largest, id_at(place));
    release(first, count);
  }
  if (mapped_) mapped_->expect_reads_in_order(false);
  return largest;
}

/// Or else a long training would come to hold the whole file.
void TokenFile::release(Index first, Index count) const {
  if (mapped_) mapped_->release(bytes_.substr(first * id_bytes_, count * id_bytes_));
}

}  // namespace tacet::internal
