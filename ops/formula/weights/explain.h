// Internal: a formula's forward pass and its derived backward pass, as lines to read.
#pragma once

#include "ops/formula/language/explanation.h"
#include "ops/formula/language/formula.h"

namespace tacet::internal::formula {

Explanation explain(const Formula& formula);

}  // namespace tacet::internal::formula
