// Internal: the formats that people keep data in and Tacet does not read, and how to convert each.
#pragma once

#include <string>
#include <string_view>

namespace tacet::internal {

/// These throw, with a command for this very file, if its extension or its first bytes are of such a format.
void refuse_foreign_name(const std::string& path);
void refuse_foreign_start(const std::string& path, std::string_view start);

/// A command that makes a token file of ids in NumPy's type `type`, such as "<i8".
std::string command_for_bare_ids(const std::string& path, std::string_view type);

}  // namespace tacet::internal
