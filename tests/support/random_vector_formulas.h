// Seeded vector formulas from the whole grammar. Each is finite on ordinary inputs, and has no step that a
// rounding error could cross.
#pragma once

#include <string>

#include "engine/random.h"

namespace tacet::testing {

struct VectorFormulaKind {
  Index calls = 0;            // of `attend`; with none the formula is a base
  bool keeps_widths = false;  // in those calls, so that another vector formula may stand inside it
  bool mixes_values = false;  // with q and k, so that it needs Dv = D
};

/// It reads its token's place only through the line `place = i`.
std::string random_vector_formula(Random random, const VectorFormulaKind& kind);

/// A base of elementwise steps alone, on a dozen inputs, with values that are used more than once.
std::string random_elementwise_formula(Random random);

}  // namespace tacet::testing
