#include "engine/io/json.h"

#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/files.h"

namespace tacet::internal {
namespace {

/// Copying or printing a value recurses, so a deep one would overflow the stack.
bool nests_too_deeply(std::string_view text) {
  constexpr Index most_levels = 32;
  Index depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size() && depth <= most_levels; ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (quoted && text[i] == '\\') ++i;
    if (!quoted && (text[i] == '[' || text[i] == '{')) ++depth;
    if (!quoted && (text[i] == ']' || text[i] == '}')) --depth;
  }
  return depth > most_levels;
}

}  // namespace

nlohmann::json parse_json_object(std::string_view text, const std::string& path) {
  require_sound(!nests_too_deeply(text), path, "its JSON nests too deeply");
  try {
    nlohmann::json value = nlohmann::json::parse(text);
    require_sound(value.is_object(), path, "its JSON is not an object");
    return value;
  } catch (const nlohmann::json::parse_error& error) {
    fail_as_damaged(path, fmt::format("its JSON breaks at byte {}", error.byte));
  } catch (const nlohmann::json::out_of_range&) {
    fail_as_damaged(path, "its JSON holds a number that is too large");
  }
}

}  // namespace tacet::internal
