// The layers of a transformer, beside attention. Each declares its parameters under the name that it is
// given.
#pragma once

#include "nn/layers/parameters.h"
#include "ops/norm.h"

namespace tacet {

namespace internal {

/// The residual stream h, [B, T, width], between the sublayers of a pre-norm transformer. `h += update` is
/// left for the next norm, which then drops, adds and normalises in one pass over memory.
struct Residual {
  struct Update {
    Tensor value;
    Dropout dropout;
  };
  Tensor sum;  // without the pending update
  Update pending;

  void operator+=(Update update);
  Tensor value() const;
};

}  // namespace internal

namespace nn {

struct LinearConfig {
  bool bias = true;
  /// Of the weight; the bias then starts at 0. Without it, both start uniform in ±1/√in, as in PyTorch.
  Start start;
  bool bias_decays = true;
};

/// x·weightᵀ + bias, along the last axis.
class Linear {
 public:
  Linear(Parameters& parameters, const std::string& name, Index in, Index out,
         const LinearConfig& config = {});

  Tensor operator()(const Tensor& x) const;
  const Tensor& weight() const { return weight_; }  // [out, in]
  const Tensor& bias() const { return bias_; }      // [out], or undefined

 private:
  Parameter weight_, bias_;
};

struct LayerNormConfig {
  bool bias = true;
  double epsilon = 1e-5;
  bool decays = false;
  Norm kind = Norm::layer;  // RMSNorm never has a bias
};

class LayerNorm {
 public:
  LayerNorm(Parameters& parameters, const std::string& name, Index width, const LayerNormConfig& config = {});

  Tensor operator()(const Tensor& x) const;
  /// Internal: settles the stream's pending update, and returns the stream normalised, in `dtype`.
  Tensor operator()(internal::Residual& h, DType dtype) const;

 private:
  Parameter gain_, bias_;
  double epsilon_;
  Norm kind_;
};

/// An MLP's activation. A block of the kind `none` has no MLP.
enum class MlpKind { gelu, swiglu, relu2, none };

struct MlpConfig {
  LinearConfig up, down;
  bool gelu_tanh = false;  // GPT-2's approximate GELU
  MlpKind kind = MlpKind::gelu;
};

/// down(activation(up(x))), where `up` is twice as wide under SwiGLU. Its layers are named `prefix` + "up"
/// and `prefix` + "down".
class Mlp {
 public:
  Mlp(Parameters& parameters, const std::string& prefix, Index width, Index hidden,
      const MlpConfig& config = {});

  Tensor operator()(const Tensor& x) const;
  /// Internal: the input of each product passes through `prepare`.
  Tensor operator()(const Tensor& x, Tensor (*prepare)(const Tensor&)) const;

  std::vector<Tensor> matrices() const { return {up_.weight(), down_.weight()}; }  // internal

 private:
  Linear up_, down_;
  Tensor (*activation_)(const Tensor&);
};

}  // namespace nn
}  // namespace tacet
