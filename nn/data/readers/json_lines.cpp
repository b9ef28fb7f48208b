#include "nn/data/readers/json_lines.h"

#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "nn/data/unicode.h"

namespace tacet::internal {
namespace {

/// At most `bytes` of valid UTF-8, for a message.
std::string start_of_text(std::string_view text, std::size_t bytes) {
  const std::string_view start = text.substr(0, std::min(bytes, text.find('\0')));
  return std::string(start.substr(0, valid_utf8_prefix(start))) + (start.size() < text.size() ? "…" : "");
}

nlohmann::json object_in_line(std::string_view line) {
  require(
      !line.starts_with('[') && line != "{",
      "this is JSON, but not with one object on each line; convert it with: jq -c 'if type == \"array\" then "
      ".[] else . end'");
  // The parser would take it for the end of the line.
  require(line.find('\0') == std::string_view::npos, "it has a zero byte; mend or remove the line");
  try {
    nlohmann::json value = nlohmann::json::parse(line);
    require(value.is_object(), "it holds a JSON {}, not an object; write each line as {{\"text\": \"…\"}}",
            value.type_name());
    return value;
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

void JsonLines::read_line(std::string_view line) const {
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return;
  nlohmann::json object = object_in_line(line);
  const auto found = object.find(key_);
  if (found == object.end())
    fail("it has {}, but no '{}'; {}", keys_of_object(object), key_, cures::name_text_key);
  require(found->is_string(), "'{}' holds a JSON {}, not a string; remove the line, or {}", key_,
          found->type_name(), cures::name_text_key);
  auto& document = found->get_ref<std::string&>();
  if (!document.empty()) visit_(std::move(document));
}

}  // namespace tacet::internal
