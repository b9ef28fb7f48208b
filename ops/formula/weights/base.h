// Internal: a formula as a base of variants.
#pragma once

#include "ops/attention/core/part.h"

namespace tacet::internal::formula {

/// Throws if the text has a mistake.
Base describe(std::string_view name, std::string_view text);

/// Those of the folder formulas/.
std::vector<Base> bundled();

}  // namespace tacet::internal::formula
