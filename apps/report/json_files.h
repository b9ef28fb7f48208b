#pragma once

#include <nlohmann/json.hpp>

#include "apps/cli/command.h"
#include "engine/check.h"
#include "engine/io/files.h"

namespace tacet::apps {

/// Bytes that are not UTF-8, as in a file's name, become U+FFFD.
inline void write_json(const std::string& path, const Json& json) {
  internal::write_file(path, json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

/// The lines of a run's metrics or log that have a `step`. A file that is missing has none.
inline std::vector<Json> read_steps(const std::string& path) {
  if (!internal::path_exists(path)) return {};
  std::vector<Json> lines;
  for (const std::string& text : split(internal::read_file(path), '\n')) {
    Json line = Json::parse(text, nullptr, false);
    if (line.contains("step")) lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace tacet::apps
