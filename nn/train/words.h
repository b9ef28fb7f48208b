// Internal: the words for a recipe's choices, in flags and in a run's config.json.
#pragma once

#include <algorithm>

#include "nn/data/corpus.h"
#include "nn/train/recipe.h"

namespace tacet::internal {

// In the order of the enumerators.
inline std::vector<std::string> words_for(Objective) { return {"next", "masked"}; }
inline std::vector<std::string> words_for(ModelConfig::Positions) {
  return {"as_needed", "table", "none", "rope"};
}
inline std::vector<std::string> words_for(Norm) { return {"layer", "rms"}; }
inline std::vector<std::string> words_for(nn::MlpKind) { return {"gelu", "swiglu", "relu2", "none"}; }
inline std::vector<std::string> words_for(Method) { return {"adamw", "muon"}; }
inline std::vector<std::string> words_for(Schedule) { return {"cosine", "wsd"}; }
inline std::vector<std::string> words_for(Documents) { return {"joined", "separate"}; }
inline std::vector<std::string> words_for(DataFormat) {
  return {"auto", "text", "jsonl", "u8", "u16", "u32"};
}
inline std::vector<std::string> words_for(SplitsBy) { return {"names", "none"}; }
inline std::vector<std::string> words_for(HeldOutSample) { return {"spread", "first"}; }
inline std::vector<std::string> words_for(DType) { return {"f32", "f64", "bf16"}; }
inline std::vector<std::string> words_for(Device) { return {"cpu", "cuda"}; }

template <class Choice>
std::string word_for(Choice choice) {
  return words_for(choice).at(static_cast<std::size_t>(choice));
}

/// Empty if there is none of that name.
template <class Choice>
std::optional<Choice> choice_named(const std::string& word) {
  const std::vector<std::string> words = words_for(Choice());
  const auto found = std::find(words.begin(), words.end(), word);
  if (found == words.end()) return {};
  return static_cast<Choice>(found - words.begin());
}

}  // namespace tacet::internal
