// The layers of a transformer, beside attention. Each declares its parameters under the name that it is
// given.
#pragma once

#include "nn/layers/parameters.h"
#include "ops/norm.h"

namespace tacet::nn {

/// What a formula may read from further down a model, beside the residual stream.
struct EarlierLayers {
  Tensor ids;                           // [B, T]
  std::vector<Tensor> first, previous;  // q, k and v of those layers; empty in the first

  /// Called by each layer, once it has attended.
  void add(const std::vector<Tensor>& qkv);
};

/// The residual stream h, [B, T, width], between the sublayers of a pre-norm transformer. `h += update` does
/// not add at once. The next norm applies the dropout, adds and normalises, all in one pass over memory.
struct Residual {
  struct Update {
    Tensor value;
    Dropout dropout;
  };
  Tensor sum;   // without the pending update
  DType dtype;  // of the activations, which may be narrower than the sum's
  Update pending;
  EarlierLayers earlier;

  void operator+=(Update update);
  Tensor value() const;
};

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

  /// If set, each input passes through this first, as with a forward pre-hook in PyTorch.
  std::function<Tensor(const Tensor&)> input_hook;

 private:
  Parameter weight_, bias_;
};

struct NormConfig {
  bool bias = true;
  double epsilon = 1e-5;
  bool decays = false;
  Norm kind = Norm::layer;  // RMSNorm never has a bias
};

/// LayerNorm or RMSNorm, as its config says.
class NormLayer {
 public:
  NormLayer(Parameters& parameters, const std::string& name, Index width, const NormConfig& config = {});

  Tensor operator()(const Tensor& x) const;
  /// Adds the stream's pending update first.
  NormedSum operator()(Residual& h) const;

 private:
  Parameter gain_, bias_;
  double epsilon_;
  Norm kind_;
};

struct LayerNorm : NormLayer {
  LayerNorm(Parameters& parameters, const std::string& name, Index width, double epsilon = 1e-5)
      : NormLayer(parameters, name, width, {.epsilon = epsilon}) {}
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
  std::vector<Linear*> linears() { return {&up_, &down_}; }

 private:
  Linear up_, down_;
  Tensor (*activation_)(const Tensor&);
};

}  // namespace tacet::nn
