#include "nn/data/readers/foreign_formats.h"

#include <algorithm>
#include <vector>

#include "engine/check.h"
#include "nn/data/readers/file_name.h"

namespace tacet::internal {
namespace {

using namespace std::string_view_literals;

/// In a cure, this stands for the file.
constexpr std::string_view file_slot = "FILE";

struct KnownFormat {
  const char* name;
  std::vector<std::string_view> extensions;
  std::vector<std::string_view> starts;  // long enough that neither a text nor token ids begin so by chance
  std::string cure;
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

const std::vector<KnownFormat>& known_formats() {
  constexpr std::string_view zip = "PK\x03\x04";
  constexpr std::string_view old_office = "\xD0\xCF\x11\xE0";
  static const std::vector<KnownFormat> formats{
      {"a Parquet file",
       {".parquet"},
       {"PAR1\x15"},
       python_for_table("pandas", "pandas.read_parquet(sys.argv[1])")},
      {"an Arrow stream",
       {".arrow", ".arrows"},
       {"\xFF\xFF\xFF\xFF"},
       python_for_table("pyarrow", "pyarrow.ipc.open_stream(sys.argv[1]).read_pandas()")},
      {"an Arrow file",
       {".feather"},
       {"ARROW1\0\0"sv},
       python_for_table("pandas", "pandas.read_feather(sys.argv[1])")},
      {"a zip archive", {".zip", ".npz"}, {zip}, "unpack it with: unzip FILE -d data"},
      {"an old Office file", {}, {old_office}, "save it as text"},
      {"a spreadsheet",
       {".xlsx", ".xlsm", ".xls", ".ods"},
       {zip, old_office},
       python_for_table("pandas", "pandas.read_excel(sys.argv[1], dtype=str).fillna('')")},
      {"a word processor's file",
       {".docx", ".odt", ".epub", ".rtf"},
       {zip, "{\\rtf1"},
       "convert it with: pandoc FILE -t plain -o data.txt"},
      {"a PDF", {".pdf"}, {"%PDF-"}, "convert it with: pdftotext FILE data.txt"},
      {"a NumPy array", {".npy"}, {"\x93NUMPY"}, python_for_ids("numpy.load(sys.argv[1])")},
      {"a PyTorch file",
       {".pt", ".pth"},
       {zip, "\x80\x02\x8A\x0A"},
       python_for_ids("__import__('torch').load(sys.argv[1]).numpy()")},
      {"a Python pickle",
       {".pkl", ".pickle"},
       {"\x80\x04\x95", "\x80\x05\x95"},
       "if you trust it, " + python_for_table("pandas", "pandas.DataFrame(pandas.read_pickle(sys.argv[1]))")},
      {"an SQLite database",
       {".sqlite", ".sqlite3"},
       {"SQLite format 3\0"sv},
       "convert it with: sqlite3 FILE \"select json_object('text', COLUMN) from TABLE\" > data.jsonl"},
      {"an HDF5 file",
       {".h5", ".hdf5"},
       {"\x89HDF"},
       python_for_table("pandas", "pandas.read_hdf(sys.argv[1])")},
      {"a model's weights", {".safetensors", ".gguf"}, {}, "name a file of text or of token ids"},
      {"a picture", {".png", ".jpg", ".jpeg", ".gif"}, {"\x89PNG", "\xFF\xD8\xFF\xE0"}, "leave it out"},
      {"a tar archive", {".tar", ".tgz"}, {}, "unpack it with: tar -xf FILE"},
      {"a 7-Zip archive", {".7z"}, {"7z\xBC\xAF"}, "unpack it with: 7z x FILE"},
      {"xz data", {".xz"}, {"\xFD\x37zXZ"}, "unpack it with: xz -dk FILE"},
      {"bzip2 data", {".bz2"}, {"BZh91AY&SY"}, "unpack it with: bzip2 -dk FILE"},
      {"lz4 data", {".lz4"}, {"\x04\x22\x4D\x18"}, "unpack it with: lz4 -dm FILE"},
      {"gzip data under another name",
       {},
       {"\x1F\x8B\x08"},
       "end its name in .gz, or pipe it through gzip -d"},
      {"zstd data under another name",
       {},
       {"\x28\xB5\x2F\xFD"},
       "end its name in .zst, or pipe it through zstd -d"}};
  return formats;
}

std::string cure_for_file(std::string cure, const std::string& path) {
  const std::size_t place = cure.find(file_slot);
  if (place == std::string::npos) return cure;
  const std::string quoted = fmt::format("'{}'", listed(split(path, '\''), "'\\''"));
  return cure.replace(place, file_slot.size(), quoted);
}

}  // namespace

std::optional<ForeignFormat> foreign_format(const std::string& path, std::string_view start) {
  const std::string extension = FileName(path).extension;
  // The bytes say more than the name. The name tells apart the formats that start alike.
  const auto likeness = [&](const KnownFormat& format) {
    const auto begins = [&](std::string_view bytes) { return start.starts_with(bytes); };
    const bool by_bytes = std::any_of(format.starts.begin(), format.starts.end(), begins);
    const bool by_name = std::count(format.extensions.begin(), format.extensions.end(), extension) > 0;
    return (by_bytes ? 2 : 0) + (by_name ? 1 : 0);
  };
  const auto less_like = [&](const KnownFormat& a, const KnownFormat& b) {
    return likeness(a) < likeness(b);
  };
  const KnownFormat& likest = *std::max_element(known_formats().begin(), known_formats().end(), less_like);
  if (likeness(likest) == 0) return {};
  return ForeignFormat{likest.name, cure_for_file(likest.cure, path)};
}

std::string command_for_bare_ids(const std::string& path, std::string_view type) {
  return cure_for_file(python_for_ids(fmt::format("numpy.fromfile(sys.argv[1], '{}')", type)), path);
}

std::string command_for_csv(const std::string& path) {
  // Left to guess the separator, pandas splits a single column at some letter.
  const char* table =
      "pandas.read_csv(sys.argv[1], dtype=str, sep=max(',;\\t', key=lambda mark: "
      "pandas.read_csv(sys.argv[1], sep=mark, nrows=0).shape[1])).fillna('')";
  return cure_for_file(python_for_table("pandas", table), path);
}

}  // namespace tacet::internal
