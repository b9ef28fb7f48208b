#include "python/native/catalogue.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "kernels/math/rows/masking.h"
#include "ops/attention/core/catalogue.h"
#include "ops/formula/weights/attend.h"
#include "python/native/host.h"

namespace tacet::python {
namespace {

namespace nb = nanobind;
using internal::Part;
namespace formula = internal::formula;

struct Learned {
  std::string name;
  std::string stored_name;
  std::vector<Index> shape;
  std::vector<double> starts;
  bool trains;
  bool is_by_token;
  bool is_transformed;  // from its stored form, such as by an exp
};

std::vector<Learned> learned_of(const Variant& variant, Index heads, Index width, Index length) {
  const nb::gil_scoped_release unlocked;
  const Hosted hosted({}, variant);
  require(width % 2 == 0 || !internal::part_that(&Part::rotates, variant),
          "{} rotates pairs of numbers, so head_width must be even, not {}", variant.name(), width);
  std::vector<Learned> all;
  for (const auto& [name, tensor] : internal::learned_tensors(variant, {heads, width, length})) {
    const std::vector<Index> shape(tensor.shape.begin(), tensor.shape.end());
    all.push_back({name, tensor.stored_name, shape, tensor.starts().values(), tensor.trains,
                   tensor.is_by_token(), tensor.from_stored != nullptr});
  }
  return all;
}

/// `formula` is the text of the name's base, or empty for one that is built in.
void make_variant(Variant* place, const std::string& name, const std::string& formula) {
  Formulas formulas;
  if (!formula.empty()) formulas[name.substr(0, name.find_first_of("_:"))] = formula;
  std::construct_at(place, name, formulas);
}

std::string checked_formula(const std::string& name, const std::string& text) {
  return internal::new_formula_base(name, text).text;
}

std::optional<double> presence_floor(const Variant& variant) {
  if (!internal::part_that(&Part::reads_presence, variant)) return {};
  return variant.number("floor");
}

/// Whether its base is a formula whose weight depends on this input.
template <formula::Builtin input>
bool reads(const Variant& variant) {
  const auto& definition = internal::base_of(variant).formula;
  return definition && definition->formula.reads(input);
}

/// Whether it counts from the first token, and not only from the query.
bool reads_places(const Variant& variant) {
  const auto& definition = internal::base_of(variant).formula;
  return reads<formula::query_place>(variant) || reads<formula::key_place>(variant) ||
         (definition && definition->formula.uses(formula::Op::cumsum));
}

/// The text of its formula, with `score` in the place of each `s`.
std::string formula_with_score(const Variant& variant, const std::string& score) {
  std::vector<std::string> words;
  for (const formula::Token& token : formula::Source(variant.base(), variant.formula()).tokens())
    words.push_back(token.text == "s" ? score : token.text);
  return listed(words, " ");
}

/// The name without an option, or without a part and that part's options.
std::string name_without(const Variant& variant, const std::string& word) {
  const Part* part = variant.has(word) ? find_entry(internal::all_parts(), word) : nullptr;
  std::vector<std::string> pieces = split(variant.name(), ':');
  std::vector<std::string> words = split(pieces[0], '_');
  words.erase(std::remove(words.begin() + 1, words.end(), word), words.end());
  pieces[0] = listed(words, "_");
  const auto is_dropped = [&](const std::string& setting) {
    const std::string option = setting.substr(0, setting.find('='));
    return part != nullptr ? find_entry(part->options, option) != nullptr : option == word;
  };
  pieces.erase(std::remove_if(pieces.begin() + 1, pieces.end(), is_dropped), pieces.end());
  return listed(pieces, ":");
}

template <bool Part::*constraint>
bool has_part_that(const Variant& variant) {
  return internal::part_that(constraint, variant) != nullptr;
}

}  // namespace

void bind_catalogue(nb::module_& module) {
  nb::class_<Learned>(module, "Learned")
      .def_ro("name", &Learned::name)
      .def_ro("stored_name", &Learned::stored_name)
      .def_ro("shape", &Learned::shape)
      .def_ro("starts", &Learned::starts)
      .def_ro("trains", &Learned::trains)
      .def_ro("is_by_token", &Learned::is_by_token)
      .def_ro("is_transformed", &Learned::is_transformed);
  nb::class_<Variant>(module, "Variant")
      .def("__init__", make_variant)
      .def("learned", learned_of)
      .def("has", &Variant::has)
      .def("sets", nb::overload_cast<const std::string&>(&Variant::sets, nb::const_))
      .def("number", &Variant::number)
      .def("without", name_without)
      .def("formula_with_score", formula_with_score)
      .def_prop_ro("base", &Variant::base)
      .def_prop_ro("formula", &Variant::formula)
      .def_prop_ro("warm_steps", [](const Variant& variant) { return internal::schedule_of(variant).steps; })
      .def_prop_ro("presence_floor", presence_floor)
      .def_prop_ro("reads_score", reads<formula::score>)
      .def_prop_ro("reads_lag", reads<formula::lag>)
      .def_prop_ro("reads_places", reads_places)
      .def_prop_ro("reads_causal", reads<formula::is_causal>)
      .def_prop_ro("reads_tokens", [](const Variant& variant) { return !variant.token_values().empty(); })
      .def_prop_ro("has_filter", has_part_that<&Part::is_filter>)
      .def_prop_ro("filters_queries", has_part_that<&Part::filters_queries>);
  module.def("checked_formula", checked_formula);
  module.attr("hiding_bias") = kernels::hiding_bias;
}

}  // namespace tacet::python
