// What a model makes of a text, token by token, and how silent its heads are there.
#pragma once

#include "nn/data/token_sequence.h"
#include "nn/models/transformer.h"

namespace tacet {

/// An entry for each scored token, in order. Losses and entropies are in nats.
struct TokenScores {
  std::vector<std::int32_t> ids;
  std::vector<float> loss;
  std::vector<float> entropy;
  std::vector<float> top_probability;  // of the likeliest token
  std::vector<std::uint8_t> correct;   // whether that is this token
  /// [token][layer][head]: the sum of each head's weights in the row that predicts the token. It is NaN
  /// in a layer that has no weights.
  std::vector<float> masses;

  Index size() const { return static_cast<Index>(ids.size()); }
  /// Runs the model on ids, [B, T], and adds the targets that are not `null_token`. Both are on the CPU.
  void add(const Transformer& model, const Tensor& inputs, const Tensor& targets, Pass pass = {});
};

/// Every token but the first, in windows of `length` that do not overlap; 0 is the model's own length.
/// Of a masked model, the tokens that its validation masks.
TokenScores score_tokens(const Transformer& model, const TokenSequence& tokens, Index length = 0);

namespace internal {

/// What Pass::masses gathered, as [B, T, layers, heads] in f32 on the CPU.
Tensor masses_by_token(const std::vector<Tensor>& by_layer);

}  // namespace internal
}  // namespace tacet
