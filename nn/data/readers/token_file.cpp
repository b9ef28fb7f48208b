#include "nn/data/readers/token_file.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "engine/check.h"
#include "nn/data/readers/foreign_formats.h"
#include "nn/data/readers/mapped_file.h"

namespace tacet::internal {
namespace {

constexpr std::size_t token_header_bytes = 256 * sizeof(std::int32_t);
constexpr std::size_t inspected_id_bytes = 1 << 13;

template <class Number>
Number number_in(std::string_view bytes, Index place) {
  Number number = 0;
  std::memcpy(&number, bytes.data() + place * sizeof number, sizeof number);
  return number;
}

/// Each of llm.c's files, its weights too, starts with a date of 2024 and a small version.
bool has_llm_c_header(std::string_view bytes) {
  return bytes.size() >= 2 * sizeof(std::uint32_t) && number_in<std::uint32_t>(bytes, 0) / 10000 == 2024 &&
         number_in<std::uint32_t>(bytes, 1) < 256;
}

/// Read as 16-bit ids, wider numbers that are all small and whole have next to nothing between each two.
/// No text's tokens do that.
template <class Wide>
bool looks_like_ids_of(std::string_view bytes) {
  constexpr double largest_vocabulary = 1 << 18;
  constexpr Index fewest_to_judge = 16;
  const auto count = static_cast<Index>(std::min(bytes.size(), inspected_id_bytes) / sizeof(Wide));
  Index ordinary = 0;
  for (Index place = 0; place < count; ++place) {
    const auto id = static_cast<double>(number_in<Wide>(bytes, place));
    if (id < 0 || id >= largest_vocabulary || id != std::floor(id)) return false;
    if (std::fmod(id, 1 << 16) >= largest_vocabulary / (1 << 16)) ++ordinary;
  }
  return bytes.size() % sizeof(Wide) == 0 && count >= fewest_to_judge && 2 * ordinary > count;
}

struct WideIds {
  const char* name;
  const char* numpy_type;
  bool (*fits)(std::string_view bytes);
};

constexpr std::array wide_ids{WideIds{"64-bit ids", "<i8", looks_like_ids_of<std::uint64_t>},
                              WideIds{"32-bit ids", "<u4", looks_like_ids_of<std::uint32_t>},
                              WideIds{"ids as 64-bit floats", "<f8", looks_like_ids_of<double>},
                              WideIds{"ids as 32-bit floats", "<f4", looks_like_ids_of<float>}};

}  // namespace

TokenFile::TokenFile(std::string path)
    : path_(std::move(path)), mapped_(std::make_unique<MappedFile>(path_)), bytes_(mapped_->bytes()) {
  read_layout();
  release(0, 0);
}

TokenFile::TokenFile(std::string path, std::string bytes)
    : path_(std::move(path)), loaded_(std::move(bytes)), bytes_(loaded_) {
  read_layout();
}

TokenFile::~TokenFile() = default;

void TokenFile::read_layout() {
  require(!bytes_.empty(), "'{}' is empty; give a file with token ids in it", path_);
  if (!has_llm_c_header(bytes_)) {
    require_bare_ids();
    size_ = std::ssize(bytes_) / id_bytes_;
    return;
  }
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

/// With no header to go by, any bytes would pass for ids. These are the mistakes that can be seen.
void TokenFile::require_bare_ids() const {
  if (const std::optional<ForeignFormat> format = foreign_format(path_, bytes_))
    fail("'{}' is {}, not a token file; {}", path_, format->name, format->cure);
  require(bytes_.size() % 2 == 0,
          "'{}' has an odd number of bytes, so it does not hold 16-bit token ids; download it again, or if "
          "its ids are 8-bit, {}",
          path_, command_for_bare_ids(path_, "u1"));
  for (const WideIds& wide : wide_ids) {
    require(!wide.fits(bytes_), "'{}' seems to hold {}, but a token file with no header has 16-bit ids; {}",
            path_, wide.name, command_for_bare_ids(path_, wide.numpy_type));
  }
}

std::uint32_t TokenFile::id_at(Index place) const {
  return id_bytes_ == 2 ? number_in<std::uint16_t>(bytes_, place) : number_in<std::uint32_t>(bytes_, place);
}

void TokenFile::copy(Index first, Index count, Index vocabulary, std::int32_t* to) const {
  if (mapped_) mapped_->require_same_size();
  for (Index i = 0; i < count; ++i) {
    const std::uint32_t id = id_at(first + i);
    require(id < vocabulary, "'{}' has the id {} at place {}, beyond the vocabulary of {}; {}", path_, id,
            first + i, vocabulary, cures::name_file_tokenizer);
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

bool starts_with_ids_of_bytes(std::string_view start) {
  if (has_llm_c_header(start)) return true;
  for (std::size_t high = 1; high < start.size(); high += 2) {
    if (start[high] != 0) return false;
  }
  return start.size() % 2 == 0;
}

/// The low and the high bytes of 16-bit ids have very different histograms. Those of 8-bit ids taken in pairs
/// have the same one.
bool may_hold_8_bit_ids(std::string_view start) {
  constexpr double most_distance = 0.15;  // the histograms' total variation
  if (has_llm_c_header(start)) return false;
  std::array<Index, 256> lows_less_highs{};
  Index pairs = 0;
  for (std::size_t place = 0; place + 1 < start.size(); place += 2) {
    const auto low = static_cast<unsigned char>(start[place]);
    const auto high = static_cast<unsigned char>(start[place + 1]);
    if (low == high) continue;  // as in padding, which tells nothing
    ++lows_less_highs[low];
    --lows_less_highs[high];
    ++pairs;
  }
  Index unmatched = 0;
  for (const Index difference : lows_less_highs) unmatched += std::max<Index>(difference, 0);
  return static_cast<double>(unmatched) < most_distance * static_cast<double>(pairs);
}

}  // namespace tacet::internal
