#pragma once

#include <string>
#include <vector>

namespace tacet::apps {

/// Rows of cells as comma-separated text. A cell that a spreadsheet would run as a formula gets a leading
/// apostrophe; numbers stay as they are.
std::string format_csv(const std::vector<std::vector<std::string>>& rows);

/// Seven digits, or nothing for a value that is not finite.
std::string csv_number(double value);

}  // namespace tacet::apps
