// The flag --define.
#pragma once

#include <string>
#include <vector>

#include "nn/models/model_config.h"

namespace tacet::apps {

/// Each is a file, whose stem is the name, or `NAME: TEXT`.
void define_formulas(const std::vector<std::string>& given);

/// The texts of those that were defined, by name.
Formulas defined_texts();
/// The words that give another process those of these formulas that were defined. They hold the texts, since
/// a file may change.
std::vector<std::string> definition_words(const Formulas& formulas);
/// Warns of a defined formula that none of these variants uses, and of parts and options that a formula
/// cannot feel.
void warn_of_idle_formulas(const std::vector<Variant>& variants);

/// `sm_gate` for `gate`, which is a formula part and cannot stand alone. Any other name stays as it is.
std::string with_a_base(const std::string& name);

/// Throws if the run at `folder` would use a formula of its own, and not the one that was defined under that
/// name.
void require_same_formulas(const ModelConfig& model, const std::string& folder);
/// The name of a formula that the model has stored, and that was now defined with another text. Empty if none
/// was.
std::string redefined_in(const ModelConfig& model);

}  // namespace tacet::apps
