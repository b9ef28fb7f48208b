#include "engine/io/json.h"

#include <nlohmann/json.hpp>

#include "engine/check.h"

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
  const auto damaged = [&](const std::string& reason) {
    return Error(fmt::format("'{}' is damaged: {}; restore it from a good copy", path, reason));
  };
  if (nests_too_deeply(text)) throw damaged("its JSON nests too deeply");
  try {
    nlohmann::json value = nlohmann::json::parse(text);
    if (!value.is_object()) throw damaged("its JSON is not an object");
    return value;
  } catch (const nlohmann::json::parse_error& error) {
    throw damaged(fmt::format("its JSON breaks at byte {}", error.byte));
  } catch (const nlohmann::json::out_of_range&) {
    throw damaged("its JSON holds a number that is too large");
  }
}

}  // namespace tacet::internal
