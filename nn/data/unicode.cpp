#include "nn/data/unicode.h"

#include <utility>

#include "engine/check.h"

namespace tacet::internal {

CodePoint first_code_point(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {CodePoint::State::whole, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {CodePoint::State::invalid, 0, 1};
  const std::size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t value = lead & (0x7FU >> bytes);
  for (std::size_t i = 1; i < bytes; ++i, low = 0x80, high = 0xBF) {
    if (i == text.size()) return {CodePoint::State::cut, 0, i};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < low || byte > high) return {CodePoint::State::invalid, 0, i};
    value = value << 6 | (byte & 0x3FU);
  }
  return {CodePoint::State::whole, value, bytes};
}

void append_utf8(std::string& text, char32_t value) {
  const int more = value < 0x80 ? 0 : value < 0x800 ? 1 : value < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>(more == 0 ? value : 0xFF80U >> more | value >> 6 * more));
  for (int i = more - 1; i >= 0; --i) text.push_back(static_cast<char>(0x80 | (value >> 6 * i & 0x3F)));
}

std::size_t valid_utf8_prefix(std::string_view text) {
  std::size_t offset = 0;
  while (offset < text.size()) {
    if (static_cast<unsigned char>(text[offset]) < 0x80) {
      ++offset;
      continue;
    }
    const CodePoint point = first_code_point(text.substr(offset));
    if (point.state != CodePoint::State::whole) break;
    offset += point.bytes;
  }
  return offset;
}

void require_utf8(std::string_view text) {
  const std::size_t valid = valid_utf8_prefix(text);
  require(valid == text.size(), "invalid UTF-8 at offset {}; only --tokenizer byte reads such text", valid);
}

std::string character_name(char32_t value) {
  const std::string number = fmt::format("U+{:04X}", static_cast<std::uint32_t>(value));
  if (value < 0x20 || (value >= 0x7F && value < 0xA0) || value == 0x2028 || value == 0x2029)
    return number;  // printing it would break the line, or steer the terminal
  std::string letter;
  append_utf8(letter, value);
  return fmt::format("'{}' ({})", letter, number);
}

bool is_white_space(char32_t value) {
  if (value < 0x80) return value == ' ' || (value >= '\t' && value <= '\r');
  return value == 0x85 || value == 0xA0 || value == 0x1680 || (value >= 0x2000 && value <= 0x200A) ||
         value == 0x2028 || value == 0x2029 || value == 0x202F || value == 0x205F || value == 0x3000;
}

std::string Utf8Stream::add(std::string_view bytes) {
  std::string_view rest = waiting_.append(bytes);
  std::string text;
  while (!rest.empty()) {
    const CodePoint point = first_code_point(rest);
    if (point.state == CodePoint::State::cut) break;
    append_utf8(text, point.state == CodePoint::State::whole ? point.value : U'\uFFFD');
    rest.remove_prefix(point.bytes);
  }
  waiting_.erase(0, waiting_.size() - rest.size());
  return text;
}

std::string Utf8Stream::finish() { return std::exchange(waiting_, {}).empty() ? "" : "\uFFFD"; }

}  // namespace tacet::internal
