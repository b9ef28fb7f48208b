#include "nn/models/model_config.h"

#include <algorithm>

#include "engine/check.h"
#include "ops/attention/core/catalogue.h"

namespace tacet {
namespace {

using Positions = ModelConfig::Positions;

bool has_own_positions(const Variant& variant) {
  return internal::part_that(&internal::Part::own_positions, variant) != nullptr;
}

bool has_part(const Variant& variant, bool (*test)(const internal::Part*)) {
  return std::ranges::any_of(internal::parts_of(variant), test);
}
bool rotates_instead(const internal::Part* part) { return part->rotates && part->own_positions; }
bool calls_rope(const internal::Part* part) { return part->rotates && part->vector_formula; }

/// Under trained weights a formula's own positions come on top of `rope`. Only another rotation takes its
/// place.
bool gets_rope(const ModelConfig& model, const Variant& named, Index layer) {
  if (model.trained_thetas.empty()) return model.positions == Positions::rope && !has_own_positions(named);
  return model.trained_thetas[layer] > 0 && !named.has("nope") && !has_part(named, rotates_instead);
}

/// The variant of this name, with the positions that the model adds to it.
Variant layer_variant(const ModelConfig& model, const std::string& name, Index layer) {
  std::string words = name.substr(0, name.find(':'));
  std::string options = name.substr(words.size());
  // Options wait, since `theta` may belong to a `rope` that is still to come. A formula's text is refused
  // whole.
  const Variant named(name.find('(') == std::string::npos ? words : name, model.formulas);
  const bool adds_rope = gets_rope(model, named, layer);
  if (adds_rope) {
    words += "_rope";
  } else if (model.positions == Positions::rope && !has_own_positions(named)) {
    words += "_nope";
  }
  const bool had_rope = !model.trained_thetas.empty() && model.trained_thetas[layer] > 0;
  const double theta = had_rope ? model.trained_thetas[layer] : model.rope_theta;
  const bool leaves_theta = (adds_rope || named.has("rope") || has_part(named, calls_rope)) &&
                            options.find(":theta=") == std::string::npos;
  if (leaves_theta && theta != ModelConfig().rope_theta) options += fmt::format(":theta={}", theta);
  return Variant(words + options, model.formulas).with(model.rope_scaling);
}

}  // namespace

std::vector<Variant> ModelConfig::variants() const {
  const auto within = [](const char* name, Index value, Index low, Index high) {
    require(value >= low && value <= high, "the model's {} must be from {} to {}, not {}", name, low, high,
            value);
  };
  within("vocabulary", vocabulary, 1, 1 << 24);
  within("length", length, 1, 1 << 24);
  within("trained length", trained_length, 0, 1 << 24);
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
  require(rope_scaling.factor > 0 && rope_scaling.original_length >= 1 &&
              rope_scaling.low_frequency_factor <= rope_scaling.high_frequency_factor,
          "the scaling of rope needs a factor and a length above 0, and a low frequency no higher than the "
          "high one");
  require(trained_thetas.empty() || std::ssize(trained_thetas) == layers,
          "there are {} trained thetas for {} layers", trained_thetas.size(), layers);

  const std::vector<std::string> pattern = split(attention, '/');
  require(layers % std::ssize(pattern) == 0,
          "'{}' names {} variants for {} layers; give one for each layer, or a pattern that divides them",
          attention, pattern.size(), layers);
  std::vector<Variant> found;
  found.reserve(layers);
  for (Index layer = 0; layer < layers; ++layer) {
    const Variant& variant = found.emplace_back(layer_variant(*this, pattern[layer % pattern.size()], layer));
    require(!internal::base_of(variant).vector_formula || (causal && window_of(layer) == 0),
            "{} never calls attend and always looks backward, so it cannot {}", variant.base(),
            causal ? "take a window; leave the window out" : "be part of a masked or bidirectional model");
  }
  return found;
}

std::string ModelConfig::resolved() const {
  std::vector<std::string> names;
  for (const Variant& variant : variants()) names.push_back(variant.name());
  return listed(names, "/");
}

bool ModelConfig::has_position_table() const {
  const std::vector<Variant> all = variants();
  return positions == Positions::as_needed ? !std::all_of(all.begin(), all.end(), has_own_positions)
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
    config.formulas.merge(variant.formulas());
  }
  return config;
}

ModelConfig internal::with_attention(const ModelConfig& trained, const std::string& attention) {
  ModelConfig swapped = trained;
  swapped.attention = attention;
  for (const auto& entry : defined_formulas()) swapped.formulas.erase(entry.first);
  if (trained.positions == Positions::as_needed)
    swapped.positions = trained.has_position_table() ? Positions::table : Positions::none;
  swapped.trained_thetas.clear();
  for (const Variant& variant : trained.variants())
    swapped.trained_thetas.push_back(variant.has("rope") ? variant.number("theta") : 0);
  return swapped;
}

std::string internal::shortest_pattern(const std::string& resolved) {
  const std::string closed = resolved + "/";
  // A text that repeats is found again inside two copies of itself, one period in.
  return closed.substr(0, (closed + closed).find(closed, 1) - 1);
}

}  // namespace tacet
