#include "nn/tokenizers/unicode.h"

#include <utf8.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "engine/check.h"

namespace tacet::internal {
namespace {

std::string composed(std::string_view text) {
  if (is_ascii(text)) return std::string(text);
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  if (size < 0) throw std::runtime_error(utf8proc_errmsg(size));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  return {reinterpret_cast<const char*>(bytes), static_cast<std::size_t>(size)};
}

}  // namespace

CodePoint first_code_point(std::string_view text) {
  auto next = text.begin();
  try {
    const char32_t value = utf8::next(next, text.end());
    return {CodePoint::State::whole, value, static_cast<std::size_t>(next - text.begin())};
  } catch (const utf8::not_enough_room&) {
    return {CodePoint::State::cut, 0, text.size()};
  } catch (const utf8::exception&) {
    return {CodePoint::State::invalid, 0, 1};
  }
}

CodePoint last_code_point(std::string_view text) {
  auto start = text.end();
  const char32_t value = utf8::prior(start, text.begin());
  return {CodePoint::State::whole, value, static_cast<std::size_t>(text.end() - start)};
}

void append_utf8(std::string& text, char32_t value) { utf8::append(value, std::back_inserter(text)); }

std::size_t valid_utf8_prefix(std::string_view text) {
  return utf8::find_invalid(text.begin(), text.end()) - text.begin();
}

void require_utf8(std::string_view text) {
  const std::size_t valid = valid_utf8_prefix(text);
  require(valid == text.size(), "invalid UTF-8 at offset {}; to read such text, {}", valid,
          advice().use_bytes);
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

bool is_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; });
}

std::string nfc(std::string_view text) {
  // This old Korean vowel joins nothing, but utf8proc 2.8 loses it after a syllable. So it starts a new part.
  constexpr std::string_view vowel = "\u11A7";
  std::string result;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(vowel, 1));
    result += composed(part);
    text.remove_prefix(part.size());
  }
  return result;
}

std::string Utf8Stream::add(std::string_view bytes) {
  const std::string_view all = waiting_.append(bytes);
  std::size_t ready = all.size();
  for (std::size_t tail = 1; tail <= std::min<std::size_t>(3, all.size()); ++tail) {
    if (first_code_point(all.substr(all.size() - tail)).state == CodePoint::State::cut)
      ready = all.size() - tail;
  }
  std::string text;
  utf8::replace_invalid(all.begin(), all.begin() + ready, std::back_inserter(text));
  waiting_.erase(0, ready);
  return text;
}

std::string Utf8Stream::finish() { return std::exchange(waiting_, {}).empty() ? "" : "\uFFFD"; }

}  // namespace tacet::internal
