#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tacet::internal {

/// Turns a text file's bytes, arriving in any pieces, into plain UTF-8: a byte-order mark is dropped, UTF-16
/// with a mark is converted, and CRLF becomes LF. Anything else that is not UTF-8 throws, with its offset.
class TextCleaner {
 public:
  TextCleaner();
  /// With another end to its messages than the advice to use bytes.
  explicit TextCleaner(std::string advice) : advice_(std::move(advice)) {}

  /// Returns whole characters only. `last` marks the end of the file.
  std::string add(std::string_view bytes, bool last);
  /// The line that it has reached, counted from 1. After an error, the line of that.
  std::uint64_t line() const { return line_; }

 private:
  enum class Encoding { unknown, utf8, utf16_little, utf16_big };

  void read_mark();
  std::string take_utf8(bool last);
  std::string take_utf16(bool last);
  void consume(std::size_t bytes);
  void join_line_ends(std::string& text, bool last);

  std::string advice_;
  std::uint64_t line_ = 1;
  Encoding encoding_ = Encoding::unknown;
  std::string waiting_;       // bytes not yet converted
  std::uint64_t offset_ = 0;  // of the first of them, in the file
  bool held_return_ = false;  // the last piece ended with a CR
};

/// CRLF becomes LF.
void unify_line_ends(std::string& text);

}  // namespace tacet::internal
