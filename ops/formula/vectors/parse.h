// Internal: reads a formula on the vectors q, k and v.
#pragma once

#include "ops/formula/language/formula.h"

namespace tacet::internal::formula {

inline constexpr int most_attend_calls = 4;

/// Whether the text reads q, k or v before it assigns them. If not, it is a formula for a key's weight.
bool is_vector_formula(const Source& source);

/// Throws a FormulaError.
Formula parse_vectors(const Source& source);

/// What is allowed in this formula, but was probably not meant.
std::vector<std::string> likely_slips(const Formula& parsed);

}  // namespace tacet::internal::formula
