#include "nn/models/model_config.h"

#include <algorithm>

#include "engine/check.h"
#include "ops/attention/core/catalogue.h"

namespace tacet {
namespace {

bool knows_order(const Variant& variant) {
  return internal::part_that(&internal::Part::rotates, variant) != nullptr ||
         internal::part_that(&internal::Part::knows_order, variant) != nullptr;
}

/// The variant of this name, with the `rope` and the `theta` that the model adds to it.
Variant layer_variant(const ModelConfig& model, const std::string& name) {
  std::string words = name.substr(0, name.find(':'));
  std::string options = name.substr(words.size());
  const bool may_add_rope = model.positions == ModelConfig::Positions::rope;
  const Variant bare(may_add_rope && name.find('(') == std::string::npos ? words : name, model.formulas);
  const bool adds_rope = may_add_rope && !knows_order(bare);
  if (adds_rope) words += "_rope";
  const bool leaves_theta = (adds_rope || bare.has("rope")) && options.find(":theta=") == std::string::npos;
  if (leaves_theta && model.rope_theta != ModelConfig().rope_theta)
    options += fmt::format(":theta={}", model.rope_theta);
  return {words + options, model.formulas};
}

}  // namespace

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
  within("head width", head_width, 0, 1 << 12);
  within("MLP width", mlp_width, 0, 1 << 22);
  require(head_width > 0 || width % heads == 0,
          "the width {} does not divide into {} heads; change one of them", width, heads);
  require(heads % key_heads() == 0, "the {} heads do not divide among {} kv-heads; change one of them", heads,
          kv_heads);
  require(dropout >= 0 && dropout < 1, "dropout must be at least 0 and below 1, not {}", dropout);
  require(norm_epsilon > 0, "the norms' epsilon must be above 0, not {}", norm_epsilon);
  require(windows.empty() || std::ssize(windows) == layers,
          "there are {} windows for {} layers; give one, or one for each layer", windows.size(), layers);
  for (Index layer = 0; layer < layers; ++layer)
    require(window_of(layer) >= 0, "the window must be 0 (none) or more, not {}", window_of(layer));

  std::vector<Variant> found;
  for (const std::string& name : split(attention, '/')) found.push_back(layer_variant(*this, name));
  require(found.size() == 1 || std::ssize(found) == layers,
          "'{}' names {} variants for {} layers; give one, or one for each layer", attention, found.size(),
          layers);
  found.resize(layers, Variant(found[0]));
  return found;
}

bool ModelConfig::has_position_table() const {
  const std::vector<Variant> all = variants();
  return positions == Positions::as_needed ? !std::all_of(all.begin(), all.end(), knows_order)
                                           : positions == Positions::table;
}

Index ModelConfig::width_of_mlp() const {
  if (mlp == nn::MlpKind::none) return 0;
  if (mlp_width > 0) return mlp_width;
  // SwiGLU has three matrices where the others have two, so this gives about as many parameters.
  return mlp == nn::MlpKind::swiglu ? kernels::round_up(8 * width / 3, 32) : 4 * width;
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
