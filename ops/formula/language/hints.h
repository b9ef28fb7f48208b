// Internal: what to write in the place of a word or a sign that Python or PyTorch has, and formulas do not.
#pragma once

#include <string>

namespace tacet::internal::formula {

/// Empty if there is no advice.
std::string hint_for(const std::string& foreign);

}  // namespace tacet::internal::formula
