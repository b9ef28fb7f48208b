// Internal: every word and option that a variant's name may hold.
#pragma once

#include <deque>
#include <map>

#include "engine/check.h"
#include "ops/attention/core/part.h"

namespace tacet::internal {

const std::deque<Base>& all_bases();
const std::vector<Part>& all_parts();

/// From now on variants may begin with this base's name. Throws if the name is taken or cannot be typed.
void add_base(Base base);

struct OwnedOption : Option {
  std::vector<std::string> owners;  // the bases and parts for which it has a meaning
};
const std::deque<OwnedOption>& all_options();

const Base& base_of(const Variant& variant);
/// Its base, and then its parts in the catalogue's order.
std::vector<const Part*> parts_of(const Variant& variant);

/// The first of those with a constraint, or null: `part_that(&Part::rotates, variant)`.
const Part* part_that(bool Part::*constraint, const Variant& variant);

std::map<std::string, LearnedTensor> learned_tensors(const Variant& variant, const HeadSizes& sizes);

}  // namespace tacet::internal
