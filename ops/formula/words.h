// Internal: a formula as a word of a variant's name. This is what both kinds of formula share in that.
#pragma once

#include "ops/attention/core/part.h"
#include "ops/formula/language/formula.h"

namespace tacet::internal::formula {

/// A base; or, if it has `wraps`, a part. Throws a FormulaError.
Base describe(std::string_view name, std::string_view text);
/// Those of formulas/.
std::vector<Base> bundled();

/// Gives the word its name, its summary, its text and its options.
void add_what_is_declared(const Formula& formula, Part& word);

/// The numbers that stand for the options, `heads` and `d`, for Formula::with_numbers.
std::map<int, double> constants_of(const Formula& formula, const Variant& variant, Index heads, Index width);

/// The start of declaration n in each head. `bound` has those numbers.
std::vector<double> starts_of(const Formula& bound, std::size_t n, Index heads);

}  // namespace tacet::internal::formula
