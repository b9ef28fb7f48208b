#pragma once

#include <string>

namespace tacet::apps {

/// A message of the library's, with its advice in this program's flags and commands.
std::string with_flags(std::string message);

}  // namespace tacet::apps
