#include "nn/layers/layers.h"

#include <cmath>

#include "engine/check.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/mlp.h"
#include "ops/norm.h"
#include "ops/swiglu.h"

namespace tacet::nn {

void EarlierLayers::add(const std::vector<Tensor>& qkv) {
  if (first.empty()) first = qkv;
  previous = qkv;
}

void Residual::operator+=(Update update) {
  sum = value();
  pending = std::move(update);
}

Tensor Residual::value() const { return pending.value ? sum + dropout(pending.value, pending.dropout) : sum; }

namespace {

auto activation_of(const MlpConfig& config) {
  require(config.kind != MlpKind::none, "Mlp: the kind `none` is for a Block, which then makes no Mlp");
  if (config.kind == MlpKind::swiglu) return &swiglu;
  if (config.kind == MlpKind::relu2) return &squared_relu;
  return config.gelu_tanh ? &gelu_tanh : &gelu;
}

}  // namespace

Linear::Linear(Parameters& parameters, const std::string& name, Index in, Index out,
               const LinearConfig& config) {
  require(in >= 1 && out >= 1, "the linear layer '{}' cannot go from {} to {} numbers", name, in, out);
  const Start uniform = start_uniform(1 / std::sqrt(static_cast<double>(in)));
  weight_ = parameters.add(name + ".weight", {out, in}, config.start ? config.start : uniform, true);
  if (config.bias)
    bias_ =
        parameters.add(name + ".bias", {out}, config.start ? start_constant(0) : uniform, config.bias_decays);
}

Tensor Linear::operator()(const Tensor& x) const {
  return linear(input_hook ? input_hook(x) : x, weight_, bias_);
}

NormLayer::NormLayer(Parameters& parameters, const std::string& name, Index width, const NormConfig& config)
    : gain_(parameters.add(name + ".gain", {width}, start_constant(1), config.decays)),
      epsilon_(config.epsilon),
      kind_(config.kind) {
  if (config.bias && kind_ == Norm::layer)
    bias_ = parameters.add(name + ".bias", {width}, start_constant(0), config.decays);
}

Tensor NormLayer::operator()(const Tensor& x) const {
  return add_norm(x, {}, {}, gain_, bias_, x.dtype(), epsilon_, kind_).normed;
}

NormedSum NormLayer::operator()(Residual& h) const {
  NormedSum found =
      add_norm(h.sum, h.pending.value, h.pending.dropout, gain_, bias_, h.dtype, epsilon_, kind_);
  h.sum = found.sum;
  h.pending = {};
  return found;
}

Mlp::Mlp(Parameters& parameters, const std::string& prefix, Index width, Index hidden,
         const MlpConfig& config)
    : up_(parameters, prefix + "up", width, config.kind == MlpKind::swiglu ? 2 * hidden : hidden, config.up),
      down_(parameters, prefix + "down", hidden, width, config.down),
      activation_(activation_of(config)) {}

Tensor Mlp::operator()(const Tensor& x) const {
  const bool fits =
      x && x.rank() > 0 && x.count() > 0 && x.size(-1) == up_.weight().size(1);  // else `linear` says why
  const bool is_plain_gelu = activation_ == &gelu && !up_.input_hook && !down_.input_hook;
  if (fits && is_plain_gelu && internal::can_fuse_mlp(x) && x.device() == up_.weight().device())
    return internal::fused_mlp(x, up_.weight(), up_.bias(), down_.weight(), down_.bias());
  return down_(activation_(up_(x)));
}

}  // namespace tacet::nn
