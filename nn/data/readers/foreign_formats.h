// Internal: the binary formats that people keep data in and Tacet does not read, and how to convert each.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tacet::internal {

struct ForeignFormat {
  std::string name;  // "a Parquet file"
  std::string cure;  // with a command for this very file
};

/// By the file's extension, or by the bytes that it starts with.
std::optional<ForeignFormat> foreign_format(const std::string& path, std::string_view start);

/// A command that makes a token file of ids in NumPy's type `type`, such as "<u4".
std::string command_for_bare_ids(const std::string& path, std::string_view type);
/// A command that makes JSON Lines of a table in text.
std::string command_for_csv(const std::string& path);

}  // namespace tacet::internal
