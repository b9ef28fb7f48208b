// The flag --define.
#pragma once

#include <string>
#include <vector>

#include "nn/models/model_config.h"

namespace tacet::apps {

/// Each is a file, whose stem is the name, or `NAME: TEXT`.
void define_formulas(const std::vector<std::string>& given);

/// The words that give another process the same formulas. They hold the texts, since a file might change.
std::vector<std::string> definition_words();

/// The name of a formula that the model has stored, and that was now defined with another text. Empty if none
/// was.
std::string redefined_in(const ModelConfig& model);

}  // namespace tacet::apps
