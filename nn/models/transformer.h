#pragma once

#include <memory>

#include "nn/layers/layers.h"
#include "nn/layers/learned_attention.h"
#include "nn/layers/pass.h"
#include "nn/models/model_config.h"

namespace tacet {

/// A pre-norm GPT. Ids are [B, T] integers on the model's device; `null_token` embeds as zeros.
class Transformer {
 public:
  /// Checks the config and declares the parameters. Nothing is allocated until `initialise`.
  explicit Transformer(ModelConfig config);
  ~Transformer();

  /// `dtype` is that of the activations: f32, f64 on the CPU, or bf16 over f32 weights.
  void initialise(std::uint64_t seed, Device device = Device::cpu, DType dtype = DType::f32);
  /// The same, but a parameter that is `given` takes those values.
  void initialise_from(const std::map<std::string, Tensor>& given, std::uint64_t seed, Device device,
                       DType dtype);

  /// The last norm's output, [B, T, width].
  Tensor hidden(const Tensor& ids, const Pass& pass = {}) const;
  /// [B, T, vocabulary]
  Tensor logits(const Tensor& ids, const Pass& pass = {}) const;
  /// The mean cross-entropy over the targets that are not `null_token`. It never holds all the logits.
  Tensor loss(const Tensor& ids, const Tensor& targets, const Pass& pass = {}) const;

  const ModelConfig& config() const;
  const Parameters& parameters() const;
  const LearnedAttention& attention(Index layer) const;
  /// The linear layers of all blocks.
  std::vector<nn::Linear*> block_linears();
  /// [vocabulary, width]
  const Tensor& output_weight() const;
  Device device() const;
  DType dtype() const;

  /// How many steps the weights have been trained for. It sets p under the option `warm`.
  Index steps_trained() const;
  void set_steps_trained(Index steps);

 private:
  struct Layers;
  std::unique_ptr<Layers> layers_;
};

}  // namespace tacet
