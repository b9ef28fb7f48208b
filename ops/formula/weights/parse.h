// Internal: reads a formula for a key's weight.
#pragma once

#include "ops/formula/language/formula.h"

namespace tacet::internal::formula {

/// Throws a FormulaError.
Formula parse_weight(const Source& source);

}  // namespace tacet::internal::formula
