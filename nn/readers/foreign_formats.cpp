#include "nn/readers/foreign_formats.h"

#include <algorithm>
#include <vector>

#include "engine/check.h"
#include "nn/readers/file_name.h"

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

std::string command_for_bare_ids(const std::string& path, std::string_view type) {
  return advice_for_file(python_for_ids(fmt::format("numpy.fromfile(sys.argv[1], '{}')", type)), path);
}

}  // namespace tacet::internal
