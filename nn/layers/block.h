// One layer of a pre-norm transformer:   h += attention(norm(h)),   h += mlp(norm(h))
#pragma once

#include "nn/layers/layers.h"
#include "nn/layers/learned_attention.h"
#include "nn/layers/pass.h"

namespace tacet::internal {
struct SublayerInput;
}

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

  NormConfig norm;
  LinearConfig qkv, out;
  MlpConfig mlp;
  bool attention_decays = false;  // the variant's learned tensors

  Index head_width = 0;  // 0: `width` / `heads`
  bool qk_norm = false;  // RMSNorm of each head's q and k, with `norm`'s epsilon
  Index vocabulary = 0;  // for a formula's `embedding`
};

class Block {
 public:
  /// Declares parameters whose names begin with `prefix`.
  Block(Parameters& parameters, const std::string& prefix, const Variant& variant, const BlockConfig& config);

  /// h: [B, T, width]. `step` is the training step, which sets p under the option `warm`.
  Tensor operator()(const Tensor& h, const Pass& pass = {}, Index step = 0) const;
  /// The same on a residual stream, which is faster when one block follows another.
  void operator()(Residual& h, const Pass& pass, Index step) const;

  const LearnedAttention& attention() const { return attention_; }
  std::vector<Linear*> linears();

 private:
  Residual::Update attention_update(const NormedSum& h, EarlierLayers& earlier, const Pass& pass,
                                    Index step) const;
  Residual::Update mlp_update(const NormedSum& h, const Pass& pass) const;
  Tensor self_attention(const internal::SublayerInput& input, EarlierLayers& earlier, const Pass& pass,
                        Index step) const;
  Dropout dropout_at(int site, const Pass& pass) const;

  BlockConfig config_;
  // Their order sets the layout of the flat parameters, on which a stored optimiser's state depends.
  NormLayer norm1_;
  std::optional<NormLayer> norm2_;
  Linear qkv_, out_;
  std::optional<Mlp> mlp_;
  LearnedAttention attention_;
  Parameter q_gain_, k_gain_;
};

}  // namespace tacet::nn
