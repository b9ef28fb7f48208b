#include "nn/readers/bare_ids.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstdint>

#include "engine/check.h"
#include "nn/readers/foreign_formats.h"

namespace tacet::internal {
namespace {

/// Token ids soon have a byte that no text has.
bool holds_text(std::string_view sample) {
  constexpr std::size_t fewest_to_judge = 32;
  const auto is_printable = [](unsigned char byte) {
    return std::isprint(byte) != 0 || std::isspace(byte) != 0;
  };
  return sample.size() >= fewest_to_judge && std::all_of(sample.begin(), sample.end(), is_printable);
}

/// Whether every number of this type is an id, or a label such as -100 for a token that is not scored. The
/// 16-bit ids of a tiny vocabulary pass for that too, but their upper halves are as large as their lower.
template <class Wide>
bool holds_ids_as(std::string_view sample) {
  constexpr double lowest_label = -100;
  constexpr double largest_vocabulary = 1 << 19;
  constexpr Index fewest_to_judge = 16;
  const auto count = static_cast<Index>(sample.size() / sizeof(Wide));
  Index largest_lower = 0;
  Index largest_upper = 0;
  for (Index place = 0; place < count; ++place) {
    const auto id = static_cast<double>(number_in<Wide>(sample, place));
    if (id < lowest_label || id >= largest_vocabulary || id != std::floor(id)) return false;
    largest_lower = std::max(largest_lower, static_cast<Index>(id) % (1 << 16));
    largest_upper = std::max(largest_upper, static_cast<Index>(id) / (1 << 16));
  }
  return sample.size() % sizeof(Wide) == 0 && count >= fewest_to_judge && largest_lower > largest_upper;
}

/// The low bytes of 16-bit ids from a large vocabulary take all values. Their histogram is also far from that
/// of the high bytes, unless both are flat. Neither is true of 8-bit ids taken in pairs.
bool holds_8_bit_ids(std::string_view sample) {
  constexpr Index fewest_to_judge = 256;
  std::array<Index, 256> lows{};
  std::array<Index, 256> highs{};
  Index pairs = 0;
  for (std::size_t place = 0; place + 1 < sample.size(); place += 2) {
    if (sample[place] == sample[place + 1]) continue;  // as in padding, which tells nothing
    ++lows[static_cast<unsigned char>(sample[place])];
    ++highs[static_cast<unsigned char>(sample[place + 1])];
    ++pairs;
  }
  const auto occurs = [](Index count) { return count > 0; };
  const bool has_large_vocabulary = std::ranges::count_if(highs, occurs) >= 12;
  if (has_large_vocabulary && std::none_of(lows.begin() + 128, lows.end(), occurs)) return true;

  Index shared = 0;
  for (std::size_t byte = 0; byte < lows.size(); ++byte) shared += std::min(lows[byte], highs[byte]);
  const auto [rarest, commonest] = std::minmax_element(lows.begin(), lows.end());
  const bool is_flat = *commonest < 16 * *rarest;
  return pairs >= fewest_to_judge && !is_flat && 5 * shared > 4 * pairs;
}

/// Read without a sign, the label -100 is an id near the top of the range, and a lone one.
bool holds_16_bit_labels(std::string_view sample) {
  constexpr int label = -100;
  constexpr int top_of_range = -4096;
  bool has_label = false;
  for (Index place = 0; place < std::ssize(sample) / 2; ++place) {
    const int id = number_in<std::int16_t>(sample, place);
    if (id < 0 && id >= top_of_range && id != label) return false;
    has_label = has_label || id == label;
  }
  return has_label;
}

}  // namespace

void require_16_bit_ids(const std::string& path, std::string_view sample) {
  const auto refuse_if = [&](bool holds, const char* contents, const std::string& advice) {
    require(!holds, "'{}' seems to hold {}, but a token file with no header has 16-bit ids; {}", path,
            contents, advice);
  };
  const auto convert = [&](const char* type) {
    return fmt::format("{}; or {}", command_for_bare_ids(path, type), advice().name_format);
  };
  const std::string name_format(advice().name_format);
  refuse_if(holds_text(sample), "text", name_format);
  refuse_if(holds_ids_as<std::int64_t>(sample), "64-bit ids", convert("<i8"));
  refuse_if(holds_ids_as<std::int32_t>(sample), "32-bit ids", name_format);
  refuse_if(holds_ids_as<double>(sample), "ids as 64-bit floats", convert("<f8"));
  refuse_if(holds_ids_as<float>(sample), "ids as 32-bit floats", convert("<f4"));
  refuse_if(holds_8_bit_ids(sample), "8-bit ids", name_format);
  require(!holds_16_bit_labels(sample),
          "'{}' seems to hold the label -100, which is no token; save the ids, and not the labels; or {}",
          path, advice().name_format);
}

}  // namespace tacet::internal
