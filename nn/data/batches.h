// Cutting a text into the windows that a model reads.
#pragma once

#include "nn/data/token_sequence.h"
#include "nn/train/recipe.h"
#include "nn/train/trainer.h"

namespace tacet {

struct Window {
  Index start;
  Random mask;  // chooses the tokens to replace, if the model is bidirectional
};

/// A causal model's targets are the following tokens. For a bidirectional one, 15% of each window is replaced
/// by the model's last id, and only those are targets. It is the same number in every window, so the mean
/// loss of a batch is the mean over its parts. Separated tokens also give the batch a `segment`.
Batch cut_windows(const ModelConfig& model, const TokenSequence& tokens, std::vector<Window> windows,
                  Index length);

/// [windows, length]: the document of each token, if the tokens are separated. Else no tensor.
Tensor segment_of_windows(const TokenSequence& tokens, const std::vector<Index>& starts, Index length);

/// Training batches. Each is a function of the seed and the step alone, so resuming needs no state.
class Batches {
 public:
  Batches(Recipe recipe, TokenSequence tokens);

  /// Sequences first … first + count − 1 of that step's batch.
  Batch at(Index step, Index first, Index count);
  Batch at(Index step) { return at(step, 0, recipe_.batch); }

 private:
  Index fixed_start(Index sequence);

  Recipe recipe_;
  TokenSequence tokens_;
  bool has_token_files_ = tokens_.has_token_files();  // which may have too many windows to list
  Index epoch_ = -1;
  std::vector<Index> order_;  // of the fixed windows in that epoch
};

}  // namespace tacet
