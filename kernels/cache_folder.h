// Where Tacet keeps what it can always work out again.
#pragma once

#include <cstdlib>
#include <filesystem>

namespace tacet::kernels {

/// Empty if there is no such place.
inline std::filesystem::path cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && *cache != '\0') return std::filesystem::path(cache) / "tacet";
  return home != nullptr ? std::filesystem::path(home) / ".cache" / "tacet" : "";
}

}  // namespace tacet::kernels
