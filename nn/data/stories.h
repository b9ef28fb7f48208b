#pragma once

#include <string>

namespace tacet::internal {

/// About 300 kB of little stories in ASCII, generated from a grammar. The same on every machine.
std::string built_in_text();

}  // namespace tacet::internal
