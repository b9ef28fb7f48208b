#pragma once

#include <string>
#include <vector>

namespace tacet::apps {

/// Rows of cells as aligned text. A column is right-aligned if every cell below the first starts like a
/// number.
std::string format_table(const std::vector<std::vector<std::string>>& rows, const std::string& indent = "");

}  // namespace tacet::apps
