// Internal: the formats that people keep data in and Tacet does not read, and how to convert each.
#pragma once

#include <string>
#include <string_view>

namespace tacet::internal {

/// These throw, with a command for this very file, if its extension or its first bytes are of such a format.
void refuse_foreign_name(const std::string& path);
void refuse_foreign_start(const std::string& path, std::string_view start);

/// With no header to go by, any bytes would pass for 16-bit ids. This throws, with advice, if a sample of
/// such a file is plainly text, or ids of another width.
void require_16_bit_ids(const std::string& path, std::string_view sample);

}  // namespace tacet::internal
