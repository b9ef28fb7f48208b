#pragma once

#include "nn/train/recipe.h"

namespace tacet {

struct Preset {
  std::string name, summary;
  /// The model's vocabulary is the least number of slots, or 0; a text's tokenizer raises it. No steps means
  /// that the user must set them.
  Recipe recipe;
  Index usual_vocabulary;  // for a benchmark, which has no text
};

/// The first is the default.
const std::vector<Preset>& presets();

/// Throws, naming the nearest, if there is none of that name.
const Preset& find_preset(const std::string& name);

}  // namespace tacet
