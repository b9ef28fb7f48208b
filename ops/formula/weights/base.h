// Internal: a weight formula as a base of variants.
#pragma once

#include "ops/attention/core/part.h"
#include "ops/formula/language/source.h"

namespace tacet::internal::formula {

/// Throws a FormulaError.
Base describe_weights(const Source& source);

}  // namespace tacet::internal::formula
