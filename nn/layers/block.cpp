#include "nn/layers/block.h"

#include <cmath>

#include "nn/layers/probes.h"
#include "ops/closure.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/mlp.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// Rounds each token to 255 levels spread over its own largest value. One outlier coarsens all the rest.
Tensor rounded_to_int8(const Tensor& x) {
  const Tensor level = maximum(amax(abs(x), -1), 1e-30) / 127;
  return cast(round(x / level) * level, x.dtype());
}

}  // namespace

Tensor Stream::value() const { return branch ? sum + tacet::dropout(branch, dropout) : sum; }

Linear::Linear(Parameters& parameters, const std::string& name, const ModelConfig& config, Index in,
               Index out, bool has_bias, bool to_stream) {
  const Start uniform = start_uniform(1 / std::sqrt(static_cast<double>(in)));
  const Start normal =
      start_normal(to_stream ? 0.02 / std::sqrt(2.0 * static_cast<double>(config.layers)) : 0.02);
  weight_ = parameters.add(name + ".weight", {out, in}, config.wide_start ? uniform : normal, true);
  if (has_bias)
    bias_ = parameters.add(name + ".bias", {out}, config.wide_start ? uniform : start_constant(0),
                           config.wide_start);
}

Tensor Linear::operator()(const Tensor& x, const Pass& pass) const {
  return linear(pass.int8 ? rounded_to_int8(x) : x, weight_, bias_);
}

Norm::Norm(Parameters& parameters, const std::string& name, const ModelConfig& config)
    : gain_(parameters.add(name + ".gain", {config.width}, start_constant(1), config.wide_start)) {
  if (config.biases)
    bias_ = parameters.add(name + ".bias", {config.width}, start_constant(0), config.wide_start);
}

Tensor Norm::operator()(Stream& stream, DType dtype) const {
  const NormedSum found = add_norm(stream.sum, stream.branch, stream.dropout, gain_, bias_, dtype);
  stream = {found.sum};
  return found.normed;
}

bool closes_all(const Variant& variant) { return variant.has("o") && variant.word("closure") == "all"; }

Block::Block(Parameters& parameters, const ModelConfig& config, Index layer, const Variant& variant)
    : config_(config),
      layer_(layer),
      name_("blocks." + std::to_string(layer) + "."),
      norm1_(parameters, name_ + "norm1", config),
      norm2_(parameters, name_ + "norm2", config),
      qkv_(parameters, name_ + "qkv", config, config.width,
           config.width + 2 * config.key_heads() * (config.width / config.heads), config.attention_biases,
           false),
      out_(parameters, name_ + "out", config, config.width, config.width, config.attention_biases, true),
      up_(parameters, name_ + "up", config, config.width, 4 * config.width, config.biases, false),
      down_(parameters, name_ + "down", config, 4 * config.width, config.width, config.biases, true),
      attention_(parameters, name_ + "attention.", variant,
                 {config.heads, config.width / config.heads, config.length, config.wide_start}) {}

void Block::operator()(Stream& stream, const Pass& pass, const Dropout& noise, DType dtype,
                       Index step) const {
  const Dropout own = noise.at(layer_);
  stream.branch = attention_update(stream, pass, own.at(0), dtype, step);
  stream.dropout = own.at(1);
  stream.branch = wide_update(stream, pass, dtype);
  stream.dropout = own.at(2);
  if (pass.probes != nullptr && !pass.probes->traces.empty())
    pass.probes->traces.at(layer_).stream = stream.value();
}

Tensor Block::attention_update(Stream& stream, const Pass& pass, const Dropout& noise, DType dtype,
                               Index step) const {
  const Variant& variant = attention_.variant();
  Tensor x = norm1_(stream, dtype);
  // Presence is read before the norm, which would blow a faint token up to full size.
  const Tensor present = variant.has("o") ? presence(stream.sum, variant.number("floor")) : Tensor();
  if (closes_all(variant)) x = cast(present * x, dtype);

  const std::vector<Tensor> qkv =
      split_heads(qkv_(x, pass), {config_.heads, config_.key_heads(), config_.key_heads()});
  AttentionInputs inputs{.q = qkv[0], .k = qkv[1], .v = qkv[2], .time = pass.positions};
  if (present) inputs.presence = reshape(present, {x.size(0), x.size(1)});
  AttentionOptions options{config_.causal, pass.window.value_or(config_.window), noise, pass.plain};
  options.warm_step = pass.warm_step;
  if (pass.probes != nullptr && !pass.probes->histories.empty())
    options.history = &pass.probes->histories.at(layer_);
  if (pass.probes != nullptr && !pass.probes->traces.empty())
    options.trace = &pass.probes->traces.at(layer_).attention;

  const Tensor update = out_(merge_heads(attention_(inputs, options, step)), pass);
  return present ? present * update : update;
}

Tensor Block::mlp(const Tensor& x, const Pass& pass) const {
  if (can_fuse_mlp(x) && !config_.gelu_tanh && !pass.int8)
    return fused_mlp(x, up_.weight(), up_.bias(), down_.weight(), down_.bias());
  const Tensor hidden = up_(x, pass);
  return down_(config_.gelu_tanh ? gelu_tanh(hidden) : gelu(hidden), pass);
}

Tensor Block::wide_update(Stream& stream, const Pass& pass, DType dtype) const {
  const Tensor update = mlp(norm2_(stream, dtype), pass);
  const Variant& variant = attention_.variant();
  return closes_all(variant) ? presence(stream.sum, variant.number("floor")) * update : update;
}

}  // namespace tacet::internal
