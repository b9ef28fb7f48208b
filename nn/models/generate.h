// Continuing a text, one token at a time.
#pragma once

#include <functional>

#include "nn/models/transformer.h"

namespace tacet {

/// Feeds a causal model a growing sequence. Each layer keeps its keys and values, so a new token costs one
/// row of attention. When the model's length is reached, it starts again from the last half.
class Decoder {
 public:
  /// The model must outlive the decoder. It must be causal.
  /// With `keeps_masses`, attention costs twice as much.
  explicit Decoder(const Transformer& model, bool keeps_masses = false);
  ~Decoder();
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  /// Appends one or more ids, and returns the logits of the token after them: [vocabulary], f32 on the CPU.
  Tensor feed(const std::vector<std::int32_t>& ids);
  /// The ids that the model sees now.
  const std::vector<std::int32_t>& context() const { return context_; }
  /// The sum of each head's weights in the row that gave the last logits: [layers, heads], f32 on the CPU.
  const Tensor& masses() const { return masses_; }

 private:
  const Transformer& model_;
  std::vector<internal::KvCache> caches_;
  std::vector<std::int32_t> context_;
  bool keeps_masses_;
  Tensor masses_;
};

struct Sampling {
  double temperature = 1;  // 0 takes the likeliest token
  Index top_k = 0;         // only the k likeliest; 0 for all
  double top_p = 1;        // only the likeliest whose probabilities reach this sum

  /// Throws if a setting is out of range.
  void check() const;
  std::int32_t draw(const std::vector<float>& logits, Random& random) const;
};

/// Draws `count` tokens after `prompt`, and hands each to `emit` at once. Only ids below `vocabulary` are
/// drawn: a model may have more slots than its tokenizer has tokens.
void generate(const Transformer& model, const std::vector<std::int32_t>& prompt, Index count,
              Index vocabulary, const Sampling& sampling, Random random,
              const std::function<void(std::int32_t)>& emit);

struct DrawnToken {
  std::int32_t id;
  double log_probability;  // under the model itself, before temperature, top-k and top-p
  Tensor masses;           // as the decoder's
};

/// Draws the same tokens, and tells more of each.
void generate_with_masses(const Transformer& model, const std::vector<std::int32_t>& prompt, Index count,
                          Index vocabulary, const Sampling& sampling, Random random,
                          const std::function<void(const DrawnToken&)>& emit);

namespace internal {

/// Throws, with the reason, if the model reads the future and so cannot continue a text.
void require_causal(const ModelConfig& config);

}  // namespace internal
}  // namespace tacet
