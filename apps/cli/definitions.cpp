#include "apps/cli/definitions.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "apps/cli/console.h"
#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/readers/text_cleaner.h"
#include "ops/attention/core/catalogue.h"
#include "ops/formula/define.h"
#include "ops/formula/vectors/definition.h"
#include "ops/formula/vectors/parse.h"
#include "ops/formula/weights/attend.h"

namespace tacet::apps {
namespace {

std::pair<std::string, std::string> name_and_text(const std::string& given) {
  const std::size_t colon = given.find(':');
  const bool has_name = colon < given.find('[');  // after a bracket, the colon is a slice's
  if (has_name && !internal::path_exists(given)) {
    std::string name = given.substr(0, colon);
    name.erase(name.find_last_not_of(' ') + 1).erase(0, name.find_first_not_of(' '));
    return {name, given.substr(colon + (given[colon + 1] == ' ' ? 2 : 1))};
  }
  require(internal::path_exists(given),
          "--define takes a formula's file or 'NAME: TEXT', and there is no file '{:.200}'", given);
  const std::string bytes = internal::read_file(given, 1 << 20);
  try {
    return {std::filesystem::path(given).stem().string(), internal::TextCleaner().add(bytes, true)};
  } catch (const Error&) {
    fail("the formula '{}' is not UTF-8 text; save it as that", given);
  }
}

}  // namespace

void define_formulas(const std::vector<std::string>& given) {
  internal::forget_defined_formulas();
  for (const std::string& each : given) {
    const auto [name, text] = name_and_text(each);
    const internal::Base& base = internal::formula_base(name, text);
    const auto& defined = internal::defined_formulas();
    require(!defined.contains(name) || defined.at(name) == &base,
            "--define gives '{}' two different formulas; rename one", name);
    define(name, text);
  }
}

Formulas defined_texts() {
  Formulas texts;
  for (const auto& [name, base] : internal::defined_formulas()) texts[name] = base->text;
  return texts;
}

std::vector<std::string> definition_words(const Formulas& formulas) {
  std::vector<std::string> words;
  for (const auto& [name, text] : formulas) {
    if (internal::defined_formulas().contains(name))
      words.insert(words.end(), {"--define", name + ": " + text});
  }
  return words;
}

void warn_of_idle_formulas(const std::vector<Variant>& variants) {
  Formulas idle = defined_texts();
  std::set<std::string> blind;  // to the score that their parts change
  for (const Variant& variant : variants) {
    for (const auto& used : variant.formulas()) idle.erase(used.first);
    const internal::Base& base = internal::base_of(variant);
    const bool changes_score = variant.has("c") || variant.has("tau") || variant.sets("gain");
    if (changes_score && base.formula && !base.formula->formula.reads(internal::formula::score))
      blind.insert(variant.name());
  }
  for (const auto& entry : idle)
    warn_unless_refused(fmt::format("the formula '{}' is defined but not used; name it, as in --attention {}",
                                    entry.first, with_a_base(entry.first)));
  for (const auto& [name, base] : internal::defined_formulas()) {
    if (!base->vector_formula) continue;
    for (const std::string& slip : likely_slips(base->vector_formula->formula))
      warn_unless_refused(fmt::format("in the formula '{}', {}", name, slip));
  }
  for (const std::string& name : blind)
    warn_unless_refused(
        fmt::format("in {}, c, tau and gain change only s, which the formula does not read", name));
}

std::string with_a_base(const std::string& name) {
  const std::string word = name.substr(0, name.find_first_of("_:/"));
  const auto& defined = internal::defined_formulas();
  const internal::Base* formula =
      defined.contains(word) ? defined.at(word) : find_entry(internal::bundled_parts(), word);
  return formula != nullptr && formula->wraps ? "sm_" + name : name;
}

void require_same_formulas(const ModelConfig& model, const std::string& folder) {
  const std::string name = redefined_in(model);
  require(
      name.empty(),
      "'{0}' has a formula '{1}' of its own, and --define gives another; leave --define out, or try the new "
      "one under its weights with `tacet eval --attention`",
      folder, name);
}

std::string redefined_in(const ModelConfig& model) {
  for (const auto& [name, base] : internal::defined_formulas()) {
    if (model.formulas.contains(name) && model.formulas.at(name) != base->text) return name;
  }
  return "";
}

}  // namespace tacet::apps
