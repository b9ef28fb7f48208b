#include "nn/readers/foreign_formats.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <vector>

#include "engine/check.h"
#include "nn/readers/file_name.h"
#include "nn/readers/token_file.h"

namespace tacet::internal {
namespace {

/// In advice, this stands for the file.
constexpr std::string_view file_slot = "FILE";

struct ForeignFormat {
  const char* name;
  std::vector<std::string_view> extensions;
  std::vector<std::string_view> starts;  // long enough that neither a text nor token ids begin so by chance
  std::string advice;
};

std::string python_for_table(std::string_view package, std::string_view table) {
  return fmt::format(
      "convert it with: python -c \"import sys, {}; {}.to_json('data.jsonl', orient='records', lines=True)\" "
      "FILE",
      package, table);
}

/// It writes llm.c's 32-bit header, so that no id is too large.
std::string python_for_ids(std::string_view array) {
  return fmt::format(
      "convert it with: python -c \"import sys, numpy; a = {}.ravel(); numpy.r_[20240801, 7, a.size, [0] * "
      "253, a].astype('<u4').tofile('tokens.bin')\" FILE",
      array);
}

const std::vector<ForeignFormat>& foreign_formats() {
  // Left to guess the separator, pandas splits a single column at some letter.
  const char* read_csv =
      "pandas.read_csv(sys.argv[1], dtype=str, sep=max(',;\\t', key=lambda mark: "
      "pandas.read_csv(sys.argv[1], sep=mark, nrows=0).shape[1])).fillna('')";
  static const std::vector<ForeignFormat> formats{
      {"a table", {".csv", ".tsv"}, {}, python_for_table("pandas", read_csv)},
      {"a Parquet file",
       {".parquet"},
       {"PAR1\x15"},
       python_for_table("pandas", "pandas.read_parquet(sys.argv[1])")},
      {"an Arrow stream",
       {".arrow"},
       {},
       python_for_table("pyarrow", "pyarrow.ipc.open_stream(sys.argv[1]).read_pandas()")},
      {"a NumPy array", {".npy"}, {"\x93NUMPY"}, python_for_ids("numpy.load(sys.argv[1])")},
      {"a Git LFS pointer",
       {},
       {"version https://git-lfs.github.com/spec/"},
       "fetch the real file with: git lfs pull"},
      {"compressed, but not named so",
       {},
       {"\x1F\x8B\x08", "\x28\xB5\x2F\xFD"},
       "end its name in .gz or .zst, or unpack it"},
      {"in a format that Tacet does not read",
       {".zip", ".tar", ".tgz", ".7z", ".xz", ".bz2", ".lz4", ".xls", ".pkl", ".pt", ".h5", ".safetensors"},
       {"PK\x03\x04", "%PDF-", "{\\rtf1", "\x80\x04\x95"},
       "unpack it, or convert it to text, JSON Lines or a token file"}};
  return formats;
}

std::string advice_for_file(std::string advice, const std::string& path) {
  const std::size_t place = advice.find(file_slot);
  if (place == std::string::npos) return advice;
  const std::string quoted = fmt::format("'{}'", listed(split(path, '\''), "'\\''"));
  return advice.replace(place, file_slot.size(), quoted);
}

[[noreturn]] void refuse_as(const ForeignFormat& format, const std::string& path) {
  fail("'{}' is {}; {}; or {}", path, format.name, advice_for_file(format.advice, path),
       advice().read_as_text);
}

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

void refuse_foreign_name(const std::string& path) {
  const std::string extension = FileName(path).extension;
  for (const ForeignFormat& format : foreign_formats()) {
    if (std::ranges::count(format.extensions, extension) > 0) refuse_as(format, path);
  }
}

void refuse_foreign_start(const std::string& path, std::string_view start) {
  const auto begins_so = [&](std::string_view bytes) { return start.starts_with(bytes); };
  for (const ForeignFormat& format : foreign_formats()) {
    if (std::ranges::any_of(format.starts, begins_so)) refuse_as(format, path);
  }
}

void require_16_bit_ids(const std::string& path, std::string_view sample) {
  const auto refuse_if = [&](bool holds, const char* contents, const std::string& advice) {
    require(!holds, "'{}' seems to hold {}, but a token file with no header has 16-bit ids; {}", path,
            contents, advice);
  };
  const auto convert = [&](const char* type) {
    const std::string command = python_for_ids(fmt::format("numpy.fromfile(sys.argv[1], '{}')", type));
    return fmt::format("{}; or {}", advice_for_file(command, path), advice().name_format);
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
