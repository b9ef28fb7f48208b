// Seeded formulas from the whole grammar, to test the compiler on what nobody thought of.
#pragma once

#include <string>

#include "engine/random.h"

namespace tacet::testing {

/// Each is finite on ordinary inputs, and has no step that a rounding error could cross.
std::string random_formula(Random random);
/// One of the shapes that the GPU prints as a rule.
std::string random_one_pass_formula(Random random);

/// Defines the formula under a new name, and returns that.
std::string named(const std::string& text);
/// The message and the excerpt with which the formula is refused at 2 heads of width 4; or "accepted".
std::string refusal_of(const std::string& text);
std::string repeated(const std::string& text, int count);

}  // namespace tacet::testing
