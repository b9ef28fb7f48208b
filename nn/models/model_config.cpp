#include "nn/models/model_config.h"

#include <algorithm>

#include "engine/check.h"
#include "ops/attention/core/catalogue.h"

namespace tacet {

std::vector<Variant> ModelConfig::variants() const {
  const auto within = [](const char* name, Index value, Index low, Index high) {
    require(value >= low && value <= high, "the model's {} must be from {} to {}, not {}", name, low, high,
            value);
  };
  within("vocabulary", vocabulary, 1, 1 << 24);
  within("length", length, 1, 1 << 24);
  within("layers", layers, 1, 1024);
  within("width", width, 1, 1 << 20);
  within("heads", heads, 1, width);
  within("kv-heads", kv_heads, 0, heads);
  require(width % heads == 0, "the width {} does not divide into {} heads; change one of them", width, heads);
  require(heads % key_heads() == 0, "the {} heads do not divide among {} kv-heads; change one of them", heads,
          kv_heads);
  require(dropout >= 0 && dropout < 1, "dropout must be at least 0 and below 1, not {}", dropout);
  require(window >= 0, "the window must be 0 (none) or more, not {}", window);

  std::vector<Variant> found;
  for (const std::string& name : split(attention, '/')) found.emplace_back(name, formulas);
  require(found.size() == 1 || std::ssize(found) == layers,
          "'{}' names {} variants for {} layers; give one, or one for each layer", attention, found.size(),
          layers);
  found.resize(layers, Variant(found[0]));
  return found;
}

bool ModelConfig::has_position_table() const {
  const std::vector<Variant> all = variants();
  const auto needs_one = [](const Variant& variant) {
    return !internal::part_that(&internal::Part::rotates, variant) &&
           !internal::part_that(&internal::Part::knows_order, variant);
  };
  return positions == Positions::as_needed ? std::any_of(all.begin(), all.end(), needs_one)
                                           : positions == Positions::table;
}

ModelConfig internal::with_own_formulas(ModelConfig config) {
  const std::vector<Variant> variants = config.variants();
  config.formulas.clear();
  for (const Variant& variant : variants) {
    if (!variant.formula().empty()) config.formulas[variant.base()] = variant.formula();
  }
  return config;
}

}  // namespace tacet
