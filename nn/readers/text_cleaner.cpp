#include "nn/readers/text_cleaner.h"

#include <utf8.h>

#include <algorithm>

#include "engine/check.h"
#include "nn/tokenizers/unicode.h"

namespace tacet::internal {
namespace {

constexpr std::size_t sniffed_bytes = 64;

}  // namespace

TextCleaner::TextCleaner() : TextCleaner(fmt::format("save the file as UTF-8, or {}", advice().use_bytes)) {}

std::string TextCleaner::add(std::string_view bytes, bool last) {
  waiting_.append(bytes);
  if (encoding_ == Encoding::unknown) {
    if (waiting_.size() < sniffed_bytes && !last) return {};
    read_mark();
  }
  std::string text = encoding_ == Encoding::utf8 ? take_utf8(last) : take_utf16(last);
  join_line_ends(text, last);
  return text;
}

void TextCleaner::read_mark() {
  const std::string_view start = std::string_view(waiting_).substr(0, sniffed_bytes);
  require(!start.starts_with({"\xFF\xFE\0\0", 4}) && !start.starts_with({"\0\0\xFE\xFF", 4}),
          "the text is UTF-32; {}", advice_);
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    encoding_ = start[0] == '\xFF' ? Encoding::utf16_little : Encoding::utf16_big;
    consume(2);
    return;
  }
  // English in UTF-16 without a mark is valid UTF-8, with every second character a zero.
  require(start.find('\0') == std::string_view::npos,
          "a zero byte at offset {} suggests a binary file, or UTF-16 without a mark; {}", start.find('\0'),
          advice_);
  encoding_ = Encoding::utf8;
  if (start.starts_with("\xEF\xBB\xBF")) consume(3);
}

std::string TextCleaner::take_utf8(bool last) {
  const std::size_t valid = valid_utf8_prefix(waiting_);
  std::string text = waiting_.substr(0, valid);
  consume(valid);
  line_ += std::count(text.begin(), text.end(), '\n');
  require(waiting_.empty() || (!last && first_code_point(waiting_).state == CodePoint::State::cut),
          "invalid UTF-8 at offset {}; {}", offset_, advice_);
  return text;
}

std::string TextCleaner::take_utf16(bool last) {
  std::u16string units;
  const std::size_t high = encoding_ == Encoding::utf16_little ? 1 : 0;
  const auto byte = [&](std::size_t place) { return static_cast<unsigned char>(waiting_[place]); };
  for (std::size_t place = 0; place + 2 <= waiting_.size(); place += 2)
    units.push_back(static_cast<char16_t>(byte(place + high) << 8 | byte(place + 1 - high)));
  if (!units.empty() && units.back() >> 10 == 0xD800 >> 10)
    units.pop_back();  // the first half of a pair waits

  std::string text;
  try {
    utf8::utf16to8(units.begin(), units.end(), std::back_inserter(text));
  } catch (const utf8::exception&) {
    line_ += std::count(text.begin(), text.end(), '\n');
    fail("invalid UTF-16 at offset {}; {}", offset_ + 2 * utf8::utf8to16(text).size(), advice_);
  }
  consume(2 * units.size());
  line_ += std::count(text.begin(), text.end(), '\n');
  require(!last || waiting_.empty(), "invalid UTF-16 at offset {}; {}", offset_, advice_);
  return text;
}

void TextCleaner::consume(std::size_t bytes) {
  waiting_.erase(0, bytes);
  offset_ += bytes;
}

void TextCleaner::join_line_ends(std::string& text, bool last) {
  if (held_return_) text.insert(text.begin(), '\r');
  held_return_ = !last && text.ends_with('\r');
  if (held_return_) text.pop_back();
  unify_line_ends(text);
}

void unify_line_ends(std::string& text) {
  std::size_t kept = text.find('\r');
  if (kept == std::string::npos) return;
  for (std::size_t i = kept; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
}

}  // namespace tacet::internal
