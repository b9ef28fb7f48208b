// Internal: keeps the digits of a difference of running sums, such as c[i] − c[j] in `fox`.
//
// A sum over many tokens grows so large that f32 rounds away what tells its neighbours apart. So the sum is
// kept as two numbers, its rounded value and the rest that the rounding lost, and the terms are put in the
// order in which the large ones cancel first:
//
//   s + c[i] − c[j]   becomes   s + ((c[i] − c[j]) + (rest[i] − rest[j]))
#pragma once

#include "ops/formula/language/formula.h"

namespace tacet::internal::formula {

/// The same formula, with that done wherever running sums at [i] and at [j] meet in one sum of terms. On the
/// way there they may be scaled by what a head keeps fixed.
Formula with_exact_sums(Formula formula);

/// Whether this value of a query or of a key is such a rest.
bool is_rest(const Graph& graph, Id value);

}  // namespace tacet::internal::formula
