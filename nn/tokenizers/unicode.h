// Internal: UTF-8, by way of the utfcpp and utf8proc libraries.
#pragma once

#include <string>
#include <string_view>

namespace tacet::internal {

struct CodePoint {
  enum class State { whole, cut, invalid };  // cut: the text ends inside a character that began well
  State state;
  char32_t value;     // if whole
  std::size_t bytes;  // at least 1
};

/// The character at the start of `text`, which is not empty.
CodePoint first_code_point(std::string_view text);
/// The character at the end of valid UTF-8, which is not empty.
CodePoint last_code_point(std::string_view text);
void append_utf8(std::string& text, char32_t value);
/// How many bytes at the start are whole, valid characters.
std::size_t valid_utf8_prefix(std::string_view text);
/// Throws, with the offset, unless all are.
void require_utf8(std::string_view text);
/// For messages: "'é' (U+00E9)".
std::string character_name(char32_t value);

/// Unicode's White_Space property.
bool is_white_space(char32_t value);
bool is_ascii(std::string_view text);
/// Valid UTF-8 in Normalization Form C, in which a letter and its accents are one character where they can
/// be.
std::string nfc(std::string_view text);

/// Calls `visit(value, offset)` for each character of valid UTF-8.
template <class Visit>
void for_each_code_point(std::string_view text, Visit visit) {
  for (std::size_t offset = 0; offset < text.size();) {
    const auto byte = static_cast<unsigned char>(text[offset]);
    const CodePoint point =
        byte < 0x80 ? CodePoint{CodePoint::State::whole, byte, 1} : first_code_point(text.substr(offset));
    visit(point.value, offset);
    offset += point.bytes;
  }
}

/// Turns bytes that arrive in any pieces into valid UTF-8. It holds back an unfinished character, and gives
/// U+FFFD for bytes that make none.
class Utf8Stream {
 public:
  std::string add(std::string_view bytes);
  /// What was held back.
  std::string finish();

 private:
  std::string waiting_;
};

}  // namespace tacet::internal
