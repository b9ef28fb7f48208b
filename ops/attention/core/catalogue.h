// Internal: every word and option that a variant's name may hold.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "engine/check.h"
#include "ops/attention/core/part.h"

namespace tacet::internal {

/// The hand-written ones, and then the bundled formulas.
const std::deque<Base>& all_bases();
/// The hand-written ones.
const std::vector<Part>& all_parts();
/// The bundled formulas that call `attend`. Like every formula they are held as a Base, but they have
/// `wraps`.
const std::deque<Base>& bundled_parts();

/// The formulas that `define` has named.
const std::map<std::string, const Base*>& defined_formulas();
void define_base(const Base& formula);
void forget_defined_formulas();
/// The base that is this formula. Throws if the name or the text is wrong.
const Base& formula_base(const std::string& name, std::string_view text);
/// The same, but it refuses a part's name too. A stored formula may bear one, if the part came later.
const Base& new_formula_base(const std::string& name, std::string_view text);

struct OwnedOption : Option {
  std::vector<std::string> owners;  // the bases and parts for which it has a meaning
};
const std::deque<OwnedOption>& all_options();

/// A user's formula is freed, when the next is read, unless it is defined or one of these holds it.
std::shared_ptr<const Base> kept_alive(const Base& base);

/// The first of `parts_of` with a constraint, or null: `part_that(&Part::rotates, variant)`.
const Part* part_that(bool Part::*constraint, const Variant& variant);

/// The sizes at which the base runs. A part that is a formula may run it several times, and at other widths.
std::vector<HeadSizes> calls_of_base(const Variant& variant, const HeadSizes& sizes);
/// Throws if a word of the variant cannot work at the widths that reach it.
std::map<std::string, LearnedTensor> learned_tensors(const Variant& variant, const HeadSizes& sizes);

/// It has no steps if no option of the variant changes during training.
OptionSchedule schedule_of(const Variant& variant);

/// `body(input)`, inside each of the variant's parts that wraps a sublayer.
Tensor run_sublayer(const Variant& variant, Sublayer sublayer, const SublayerInput& input, SublayerBody body);

}  // namespace tacet::internal
