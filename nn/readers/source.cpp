#include "nn/readers/source.h"

#include <algorithm>
#include <utility>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/data/stories.h"
#include "nn/readers/foreign_formats.h"
#include "nn/readers/json_lines.h"
#include "nn/readers/text_cleaner.h"

namespace tacet::internal {
namespace {

/// Enough for any format's mark.
std::string first_bytes_of(const std::string& path) {
  const InputFile file(path);
  std::string start(std::min<std::uint64_t>(file.size(), 64), '\0');
  file.read(0, start.data(), start.size());
  return start;
}

bool starts_as_json_object(std::string_view text) {
  const std::size_t brace =
      text.find_first_not_of("\xEF\xBB\xBF \t\r\n");  // under "byte", a mark is still there
  if (brace == std::string_view::npos || text[brace] != '{') return false;
  const std::size_t next = text.find_first_not_of(' ', brace + 1);
  return next != std::string_view::npos && text[next] == '"';
}

}  // namespace

Source::Source(std::string path, DataFormat format, std::string text_key, bool as_bytes, bool may_be_empty)
    : path_(std::move(path)),
      text_key_(text_key.empty() ? "text" : std::move(text_key)),
      name_(path_),
      format_(format),
      as_bytes_(as_bytes),
      may_be_empty_(may_be_empty) {
  if (path_.empty() || format == DataFormat::text) return;
  // A pointer to a compressed file is itself not compressed.
  if (!is_pipe(path_)) {
    const std::string start = first_bytes_of(path_);
    if (name_.compression == Compression::none || start.starts_with("version "))
      refuse_foreign_start(path_, start);
  }
  if (format == DataFormat::u8) open_token_file(1);
  if (format == DataFormat::u16) open_token_file(2);
  if (format == DataFormat::u32) open_token_file(4);
  if (format != DataFormat::by_extension) return;
  refuse_foreign_name(path_);
  if (name_.says_token_ids()) open_token_file({});
  if (name_.says_json_lines()) format_ = DataFormat::jsonl;
}

void Source::keep_if_pipe() {
  if (!kept_ && is_pipe(path_)) kept_ = std::make_shared<const std::string>(read_to_end(open_bytes(path_)));
}

ByteStream Source::open() const {
  ByteStream bytes = kept_ ? bytes_in_memory(kept_) : open_bytes(path_);
  if (name_.compression == Compression::gzip) return inside_gzip(std::move(bytes), path_);
  if (name_.compression == Compression::zstd) return inside_zstd(std::move(bytes), path_);
  return bytes;
}

void Source::open_token_file(std::optional<Index> id_bytes) {
  if (name_.compression == Compression::none && !is_pipe(path_)) {
    token_file_ = std::make_shared<TokenFile>(path_, id_bytes);
    return;
  }
  std::string bytes = read_to_end(open());
  refuse_foreign_start(path_, bytes);
  token_file_ = std::make_shared<TokenFile>(path_, id_bytes, std::move(bytes));
}

Index Source::read_documents(const Tokenizer& tokenizer, const DocumentVisitor& visit) const {
  if (path_.empty()) {
    visit(built_in_text(), true);
  } else if (format_ == DataFormat::jsonl) {
    return read_json_lines(visit);
  } else {
    read_text(tokenizer, visit);
  }
  return 0;
}

void Source::read_pieces(const std::function<void(std::string_view, bool)>& take) const {
  const ByteStream next = open();
  std::string bytes = next();
  require(!bytes.empty() || may_be_empty_, "'{}' is empty; {}", path_,
          is_pipe(path_) ? "check the command that writes to it" : "give a file with text in it");
  if (format_ != DataFormat::text) refuse_foreign_start(path_, bytes);
  while (true) {
    try {
      take(bytes, bytes.empty());
    } catch (const Error& error) {
      fail("in '{}': {}", path_, error.what());
    }
    if (bytes.empty()) return;
    bytes = next();
  }
}

void Source::read_text(const Tokenizer& tokenizer, const DocumentVisitor& visit) const {
  TextCleaner cleaner;
  std::string text;
  std::size_t unsettled = 0;
  bool starts = true;
  read_pieces([&](std::string_view bytes, bool last) {
    text += as_bytes_ ? std::string(bytes) : cleaner.add(bytes, last);
    // While no place to cut turns up, the text doubles between searches, so they stay linear.
    if (!last && text.size() < 2 * unsettled) return;
    if (starts && text.empty() && (may_be_empty_ || !last)) return;
    require(!starts || format_ == DataFormat::text || !starts_as_json_object(text),
            "it begins as JSON Lines do, but is not named so; {}", advice().name_format);
    const std::size_t ready = last ? text.size() : tokenizer.settled(text);
    visit(std::string_view(text).substr(0, ready), std::exchange(starts, false));
    text.erase(0, ready);
    unsettled = text.size();
  });
}

Index Source::read_json_lines(const DocumentVisitor& visit) const {
  JsonLines lines(text_key_, [&](std::string document) {
    if (!as_bytes_) unify_line_ends(document);
    visit(document, true);
  });
  read_pieces([&](std::string_view bytes, bool last) { lines.add(bytes, last); });
  return lines.null_texts();
}

}  // namespace tacet::internal
