#include "nn/data/readers/source.h"

#include <algorithm>
#include <utility>

#include "engine/check.h"
#include "nn/data/readers/decompress.h"
#include "nn/data/readers/foreign_formats.h"
#include "nn/data/readers/json_lines.h"
#include "nn/data/stories.h"
#include "nn/data/text_cleaner.h"
#include "nn/data/unicode.h"

namespace tacet::internal {
namespace {

/// Token ids soon have a byte that no text has.
bool reads_as_text(std::string_view start) {
  constexpr std::size_t longest_character = 4;
  const auto is_control = [](unsigned char byte) { return byte < '\t' || (byte > '\r' && byte < ' '); };
  const bool is_utf8 = valid_utf8_prefix(start) + longest_character > start.size();  // the last may be cut
  return start.size() > longest_character && is_utf8 && std::none_of(start.begin(), start.end(), is_control);
}

}  // namespace

Source::Source(std::string path, const DataRequest& request, bool as_bytes, Warnings& warnings)
    : path_(std::move(path)),
      text_key_(request.text_key.empty() ? "text" : request.text_key),
      name_(request.reader == 1 ? "" : path_),
      first_reader_(request.reader == 1),
      as_bytes_(as_bytes),
      warnings_(&warnings) {
  const std::string& extension = name_.extension;
  // These two may hold anything, so it takes a key to say that they hold JSON Lines.
  const bool has_key = !request.text_key.empty() && (extension == ".json" || is_pipe(path_));
  if (extension == ".bin") {
    open_token_file();
  } else if (extension == ".jsonl" || extension == ".ndjson" || has_key) {
    format_ = Format::json_lines;
  }
}

bool Source::is_plain_file() const {
  return format_ == Format::text && name_.compression == Compression::none && !is_pipe(path_);
}

void Source::keep_if_pipe() {
  if (!kept_ && is_pipe(path_)) kept_ = std::make_shared<const std::string>(open_bytes(path_)->rest());
}

std::unique_ptr<ByteStream> Source::open() const {
  std::unique_ptr<ByteStream> bytes = kept_ ? bytes_in_memory(kept_) : open_bytes(path_);
  if (name_.compression == Compression::gzip) return inside_gzip(std::move(bytes), path_);
  if (name_.compression == Compression::zstd) return inside_zstd(std::move(bytes), path_);
  return bytes;
}

/// Many other things are called .bin. Those that are text to this tokenizer stay text.
void Source::open_token_file() {
  keep_if_pipe();
  const std::string start = open()->next();
  if (as_bytes_ ? !starts_with_ids_of_bytes(start) : reads_as_text(start)) {
    warnings_->add_once(".bin", as_bytes_
                                    ? fmt::format("'{}' is read as raw bytes; if it holds token ids, {}",
                                                  path_, cures::name_file_tokenizer)
                                    : fmt::format("'{}' holds text, not token ids, and is read so", path_));
    return;
  }
  format_ = Format::token_ids;
  const bool can_be_mapped = name_.compression == Compression::none && !kept_;
  token_file_ =
      can_be_mapped ? std::make_shared<TokenFile>(path_) : std::make_shared<TokenFile>(path_, open()->rest());
  if (!may_hold_8_bit_ids(start)) return;
  warnings_->add_once("8-bit", fmt::format("'{}' is read as 16-bit ids, but looks like 8-bit ones; if so, {}",
                                           path_, command_for_bare_ids(path_, "u1")));
}

void Source::read_documents(const Tokenizer& tokenizer, const DocumentVisitor& visit) const {
  if (path_.empty()) return visit(built_in_text(), true);
  if (format_ == Format::json_lines) return read_json_lines(visit);
  read_text(tokenizer, visit);
}

void Source::read_pieces(const std::function<void(std::string_view, bool)>& take) const {
  const std::unique_ptr<ByteStream> stream = open();
  std::string bytes = stream->next();
  require(!bytes.empty() || may_be_empty_, "'{}' is empty; {}", path_,
          is_pipe(path_) ? "check the command that writes to it" : "give a file with text in it");
  if (!first_reader_) inspect_start(bytes);
  while (true) {
    try {
      take(bytes, bytes.empty());
    } catch (const Error& error) {
      fail("in '{}': {}", path_, error.what());
    }
    if (bytes.empty()) return;
    bytes = stream->next();
  }
}

void Source::inspect_start(std::string_view bytes) const {
  const std::optional<ForeignFormat> format = foreign_format(path_, bytes);
  if (!format) return;
  require(as_bytes_ && format_ == Format::text, "'{}' is {}, not text; {}", path_, format->name,
          format->cure);
  warnings_->add_once(format->name,
                      fmt::format("'{}' is {}, and is read as raw bytes; to read its contents, {}", path_,
                                  format->name, format->cure));
}

void Source::warn_of_markup(std::string_view text) const {
  if (name_.extension == ".csv" || name_.extension == ".tsv") {
    warnings_->add_once("table",
                        fmt::format("'{}' is read as plain text, with all its columns and quotes; to "
                                    "read one column, {}",
                                    path_, command_for_csv(path_)));
  } else if (name_.extension == ".json" || text.starts_with("{\"")) {
    const bool takes_key = name_.extension == ".json" || is_pipe(path_);
    warnings_->add_once("json",
                        fmt::format("'{}' is read as plain text, with its braces and keys; if it has a "
                                    "document on each line, {}",
                                    path_, takes_key ? cures::name_text_key : "end its name in .jsonl"));
  }
}

void Source::read_text(const Tokenizer& tokenizer, const DocumentVisitor& visit) const {
  TextCleaner cleaner =
      is_pipe(path_) ? TextCleaner(fmt::format("name a token file by its path; pipe text as UTF-8, or {}",
                                               cures::use_bytes))
                     : TextCleaner();
  std::string text;
  std::size_t unsettled = 0;
  bool starts = true;
  read_pieces([&](std::string_view bytes, bool last) {
    text += as_bytes_ ? std::string(bytes) : cleaner.add(bytes, last);
    // While no place to cut turns up, the text doubles between searches, so they stay linear.
    if (!last && text.size() < 2 * unsettled) return;
    if (starts && text.empty() && (may_be_empty_ || !last)) return;
    if (starts && !first_reader_) warn_of_markup(text);
    const std::size_t ready = last ? text.size() : tokenizer.settled(text);
    visit(std::string_view(text).substr(0, ready), std::exchange(starts, false));
    text.erase(0, ready);
    unsettled = text.size();
  });
}

void Source::read_json_lines(const DocumentVisitor& visit) const {
  JsonLines lines(text_key_, [&](std::string document) {
    if (!as_bytes_) unify_line_ends(document);
    visit(document, true);
  });
  read_pieces([&](std::string_view bytes, bool last) { lines.add(bytes, last); });
}

}  // namespace tacet::internal
