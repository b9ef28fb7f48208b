// One layer of a pre-norm transformer:   h += attention(norm(h)),   h += mlp(norm(h))
#pragma once

#include "nn/layers/layers.h"
#include "nn/layers/learned_attention.h"
#include "nn/layers/pass.h"

namespace tacet::nn {

struct BlockConfig {
  Index width = 0;
  Index heads = 1;
  Index kv_heads = 0;   // fewer than `heads` for grouped-query attention; 0: as many
  Index mlp_width = 0;  // 0: four times `width`
  Index length = 64;    // of a training window, by which `fourier` starts its centres
  Index layer = 0;      // blocks of different numbers drop different units
  bool causal = true;
  Index window = 0;
  double dropout = 0;  // while a Pass is `training`

  LayerNormConfig norm;
  LinearConfig qkv, out;
  MlpConfig mlp;
  bool attention_decays = false;  // the variant's learned tensors

  Index head_width = 0;  // 0: `width` / `heads`
  bool qk_norm = false;  // RMSNorm of each head's q and k, with `norm`'s epsilon
};

class Block {
 public:
  /// Declares parameters whose names begin with `prefix`.
  Block(Parameters& parameters, const std::string& prefix, const Variant& variant, const BlockConfig& config);

  /// h: [B, T, width]. `step` is the training step, which sets p under the option `warm`.
  Tensor operator()(const Tensor& h, const Pass& pass = {}, Index step = 0) const;
  /// Internal: the same on a stream. Activations have type `dtype`.
  void operator()(internal::Residual& h, const Pass& pass, DType dtype, Index step) const;

  const LearnedAttention& attention() const { return attention_; }
  /// Internal: whether the variant closes the whole path of a zero token, and not attention alone.
  bool closes_all() const;
  /// Internal: the weights of its linear layers.
  std::vector<Tensor> matrices() const;

 private:
  Tensor self_attention(const Tensor& x, const Tensor& present, const Pass& pass, const Dropout& noise,
                        Index step) const;
  Tensor feed_forward(const Tensor& x, const Tensor& present, const Pass& pass) const;
  Tensor presence_in(const internal::Residual& h) const;

  BlockConfig config_;
  LayerNorm norm1_;
  std::optional<LayerNorm> norm2_;
  Linear qkv_, out_;
  std::optional<Mlp> mlp_;
  LearnedAttention attention_;
  Parameter q_gain_, k_gain_;
  bool reads_presence_;
};

}  // namespace tacet::nn
