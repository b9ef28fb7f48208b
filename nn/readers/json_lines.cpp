#include "nn/readers/json_lines.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <vector>

#include "engine/check.h"
#include "nn/tokenizers/unicode.h"

namespace tacet::internal {
namespace {

/// At most `bytes` of valid UTF-8, for a message.
std::string start_of_text(std::string_view text, std::size_t bytes) {
  const std::string_view start = text.substr(0, std::min(bytes, text.find('\0')));
  return std::string(start.substr(0, valid_utf8_prefix(start))) + (start.size() < text.size() ? "…" : "");
}

/// Of the escape `\uXXXX` at the start of `text`; 0 if there is none.
unsigned escaped_unit(std::string_view text) {
  unsigned unit = 0;
  if (text.size() >= 6 && text.starts_with("\\u"))
    std::from_chars(text.data() + 2, text.data() + 6, unit, 16);
  return unit;
}

bool is_high_surrogate(unsigned unit) { return unit >= 0xD800 && unit < 0xDC00; }
bool is_low_surrogate(unsigned unit) { return unit >= 0xDC00 && unit < 0xE000; }

bool is_number_but_not_finite(std::string_view word) {
  double number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return end == word.data() + word.size() && (error != std::errc() || !std::isfinite(number));
}

/// Python writes NaN, Infinity and halves of surrogate pairs, which the parser refuses. Here such a number
/// becomes null, and such a half becomes the escape `for_half`.
std::string as_strict_json(std::string_view line, std::string_view for_half) {
  std::string strict;
  bool in_string = false;
  while (!line.empty()) {
    std::size_t taken = 1;
    std::string_view replacement;
    if (line[0] == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      taken = std::max<std::size_t>(1, std::min(line.find_first_of("\"[]{}:, \t"), line.size()));
      if (is_number_but_not_finite(line.substr(0, taken))) replacement = "null";
    } else if (const unsigned unit = escaped_unit(line); is_high_surrogate(unit) || is_low_surrogate(unit)) {
      const bool is_pair = is_high_surrogate(unit) && is_low_surrogate(escaped_unit(line.substr(6)));
      taken = is_pair ? 12 : 6;
      if (!is_pair) replacement = for_half;
    } else if (line[0] == '\\') {
      taken = std::min<std::size_t>(2, line.size());
    }
    strict += replacement.empty() ? line.substr(0, taken) : replacement;
    line.remove_prefix(taken);
  }
  return strict;
}

/// Throws, saying where the line breaks.
nlohmann::json parsed_line(std::string_view line) {
  try {
    return nlohmann::json::parse(line);
  } catch (const nlohmann::json::parse_error& error) {
    require(line.find('\r') == std::string_view::npos,
            "it has a CR with no LF after it; save the file with LF or CRLF line ends");
    require(error.byte <= line.size(), "its JSON stops before its end; mend or remove the line");
    // Some way back, to the start of a character.
    std::size_t shown = error.byte - std::min<std::size_t>(error.byte, 20);
    while (shown > 0 && (line[shown] & 0xC0) == 0x80) --shown;
    fail("its JSON breaks at byte {}, near `{}`; mend or remove the line", error.byte,
         start_of_text(line.substr(shown), 40));
  } catch (const nlohmann::json::out_of_range&) {
    fail("its JSON holds a number that is too large; mend or remove the line");
  }
}

nlohmann::json object_in_line(std::string_view line, const std::string& key) {
  require(!line.starts_with('[') && line != "{",
          "this is JSON, but not with one object on each line; convert it with: jq -c 'if type == \"array\" "
          "then .[] else . end'; or {}",
          advice().read_as_text);
  // The parser would take it for the end of the line.
  require(line.find('\0') == std::string_view::npos, "it has a zero byte; mend or remove the line");
  nlohmann::json value = nlohmann::json::parse(line, nullptr, false);
  if (value.is_discarded()) {
    value = parsed_line(as_strict_json(line, "\\ufffd"));
    // A text that holds half a pair depends on what is put in its place.
    const bool has_text = value.contains(key) && value[key].is_string();
    require(!has_text || value[key] == parsed_line(as_strict_json(line, "\\u003f"))[key],
            "'{}' holds half a surrogate pair, which is no character; mend or remove the line", key);
  }
  require(value.is_object(), "it holds a JSON {}, not an object; write each line as {{\"text\": \"…\"}}",
          value.type_name());
  return value;
}

std::string keys_of_object(const nlohmann::json& object) {
  std::vector<std::string> keys;
  for (const auto& item : object.items()) keys.push_back("'" + item.key() + "'");
  return keys.empty() ? "no keys" : start_of_text(listed(keys), 200);
}

}  // namespace

void JsonLines::add(std::string_view bytes, bool last) {
  std::string text;
  try {
    text = cleaner_.add(bytes, last);
  } catch (const Error& error) {
    fail("line {}: {}", cleaner_.line(), error.what());
  }
  if (last) text += '\n';

  std::size_t begin = 0;
  for (std::size_t end = text.find('\n'); end != std::string::npos; end = text.find('\n', begin)) {
    unfinished_.append(text, begin, end - begin);
    begin = end + 1;
    ++lines_read_;
    try {
      read_line(unfinished_);
    } catch (const Error& error) {
      fail("line {}: {}", lines_read_, error.what());
    }
    unfinished_.clear();
  }
  unfinished_.append(text, begin);
}

void JsonLines::read_line(std::string_view line) {
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return;
  nlohmann::json object = object_in_line(line, key_);
  const auto found = object.find(key_);
  if (found == object.end())
    fail("it has {}, but no '{}'; {}", keys_of_object(object), key_, advice().name_text_key);
  if (found->is_null()) {
    ++null_texts_;
    return;
  }
  require(found->is_string(), "'{}' holds a JSON {}, not a string; remove the line, or {}", key_,
          found->type_name(), advice().name_text_key);
  auto& document = found->get_ref<std::string&>();
  if (!document.empty()) visit_(std::move(document));
}

}  // namespace tacet::internal
