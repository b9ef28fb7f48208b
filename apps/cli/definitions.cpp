#include "apps/cli/definitions.h"

#include <filesystem>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/data/text_cleaner.h"
#include "ops/attention/core/catalogue.h"
#include "ops/attention/formula/define.h"

namespace tacet::apps {
namespace {

std::pair<std::string, std::string> name_and_text(const std::string& given) {
  const std::size_t colon = given.find(':');
  if (colon != std::string::npos && !internal::path_exists(given)) {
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

std::vector<std::string> definition_words() {
  std::vector<std::string> words;
  for (const auto& [name, base] : internal::defined_formulas())
    words.insert(words.end(), {"--define", name + ": " + base->text});
  return words;
}

std::string redefined_in(const ModelConfig& model) {
  for (const auto& [name, base] : internal::defined_formulas()) {
    if (model.formulas.contains(name) && model.formulas.at(name) != base->text) return name;
  }
  return "";
}

}  // namespace tacet::apps
