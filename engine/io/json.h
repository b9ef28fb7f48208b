// Internal: JSON from files that may be damaged.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace tacet::internal {

/// Throws, naming `path`, unless `text` is one JSON object of a sane depth.
nlohmann::json parse_json_object(std::string_view text, const std::string& path);

}  // namespace tacet::internal
