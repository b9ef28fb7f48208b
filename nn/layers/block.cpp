#include "nn/layers/block.h"

#include "nn/layers/probes.h"
#include "ops/attention/core/catalogue.h"
#include "ops/closure.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::nn {
namespace {

/// The places in a block that draw dropout's bits.
enum DropoutSite { attention_weights, attention_update, mlp_update };

BlockConfig filled_in(BlockConfig config) {
  if (config.kv_heads == 0) config.kv_heads = config.heads;
  if (config.mlp_width == 0) config.mlp_width = 4 * config.width;
  require(config.heads >= 1 && config.kv_heads >= 1 && config.heads % config.kv_heads == 0 &&
              (config.head_width > 0 || config.width % config.heads == 0),
          "Block: the width {} must divide into {} heads, and those among {} kv-heads", config.width,
          config.heads, config.kv_heads);
  if (config.head_width == 0) config.head_width = config.width / config.heads;
  return config;
}

/// A layer of the MLP's half of the block, if it has one.
template <class Layer, class... Arguments>
std::optional<Layer> if_mlp(const BlockConfig& config, Arguments&&... arguments) {
  if (config.mlp.kind == MlpKind::none) return {};
  return Layer(std::forward<Arguments>(arguments)...);
}

/// Rounds each token to 255 levels spread over its own largest value. One outlier coarsens all the rest.
Tensor rounded_to_int8(const Tensor& x) {
  const Tensor level = maximum(amax(abs(x), -1), 1e-30) / 127;
  return cast(round(x / level) * level, x.dtype());
}

}  // namespace

Block::Block(Parameters& parameters, const std::string& prefix, const Variant& variant,
             const BlockConfig& config)
    : config_(filled_in(config)),
      norm1_(parameters, prefix + "norm1", config.width, config.norm),
      norm2_(if_mlp<LayerNorm>(config, parameters, prefix + "norm2", config.width, config.norm)),
      qkv_(parameters, prefix + "qkv", config.width,
           (config.heads + 2 * config_.kv_heads) * config_.head_width, config.qkv),
      out_(parameters, prefix + "out", config.heads * config_.head_width, config.width, config.out),
      mlp_(if_mlp<Mlp>(config, parameters, prefix, config.width, config_.mlp_width, config.mlp)),
      attention_(parameters, prefix + "attention.", variant,
                 {.heads = config.heads,
                  .head_width = config_.head_width,
                  .length = config.length,
                  .decays = config.attention_decays,
                  .token_width = config.width}),
      reads_presence_(internal::part_that(&internal::Part::reads_presence, variant) != nullptr) {
  if (!config.qk_norm) return;
  q_gain_ =
      parameters.add(prefix + "q_norm.gain", {config_.head_width}, start_constant(1), config.norm.decays);
  k_gain_ =
      parameters.add(prefix + "k_norm.gain", {config_.head_width}, start_constant(1), config.norm.decays);
}

void Block::operator()(internal::Residual& h, const Pass& pass, DType dtype, Index step) const {
  Dropout noise = pass.noise.at(config_.layer);
  noise.rate = pass.training ? config_.dropout : 0;

  Tensor x = norm1_(h, dtype);
  h += {self_attention(x, presence_in(h), pass, noise.at(attention_weights), step),
        noise.at(attention_update)};
  if (norm2_) {
    x = (*norm2_)(h, dtype);
    h += {feed_forward(x, closes_all() ? presence_in(h) : Tensor(), pass), noise.at(mlp_update)};
  }

  if (pass.probes != nullptr && !pass.probes->traces.empty())
    pass.probes->traces.at(config_.layer).stream = h.value();
}

Tensor Block::operator()(const Tensor& h, const Pass& pass, Index step) const {
  require(h && h.rank() == 3 && h.size(2) == config_.width, "Block: h {} is not [B, T, {}]", h.shape(),
          config_.width);
  internal::Residual stream{h};
  (*this)(stream, pass, h.dtype(), step);
  return cast(stream.value(), h.dtype());
}

Tensor Block::self_attention(const Tensor& x, const Tensor& present, const Pass& pass, const Dropout& noise,
                             Index step) const {
  const auto project = [&](const Linear& layer, const Tensor& input) {
    return layer(pass.int8 ? rounded_to_int8(input) : input);
  };
  const Tensor packed = project(qkv_, closes_all() ? cast(present * x, x.dtype()) : x);
  const std::vector<Tensor> qkv = split_heads(packed, {config_.heads, config_.kv_heads, config_.kv_heads});
  AttentionInputs inputs{.q = qkv[0], .k = qkv[1], .v = qkv[2], .time = pass.positions};
  if (config_.qk_norm) {
    inputs.q = internal::head_norm(inputs.q, q_gain_, config_.norm.epsilon);
    inputs.k = internal::head_norm(inputs.k, k_gain_, config_.norm.epsilon);
  }
  inputs.segment = pass.segment;
  if (present) inputs.presence = reshape(present, {x.size(0), x.size(1)});

  AttentionOptions options{.causal = config_.causal,
                           .window = pass.window.value_or(config_.window),
                           .dropout = noise,
                           .plain = pass.plain,
                           .warm_step = pass.warm_step,
                           .absent_tokens_are_finite = true};
  if (pass.probes != nullptr && !pass.probes->caches.empty())
    options.cache = &pass.probes->caches.at(config_.layer);
  if (pass.probes != nullptr && !pass.probes->traces.empty())
    options.trace = &pass.probes->traces.at(config_.layer).attention;

  if (pass.masses != nullptr) options.mass = &pass.masses->emplace_back();

  const Tensor update = project(out_, merge_heads(attention_(inputs, options, step, x)));
  return present ? present * update : update;
}

Tensor Block::feed_forward(const Tensor& x, const Tensor& present, const Pass& pass) const {
  const Mlp& mlp = mlp_.value();
  const Tensor update = pass.int8 ? mlp(x, rounded_to_int8) : mlp(x);
  return present ? present * update : update;
}

/// For the part `o`. It is read from the stream, since the norm would blow a faint token up to full size.
Tensor Block::presence_in(const internal::Residual& h) const {
  return reads_presence_ ? presence(h.sum, attention_.variant().number("floor")) : Tensor();
}

bool Block::closes_all() const { return reads_presence_ && attention_.variant().word("closure") == "all"; }

std::vector<Tensor> Block::matrices() const {
  std::vector<Tensor> all = mlp_ ? mlp_->matrices() : std::vector<Tensor>();
  all.insert(all.begin(), {qkv_.weight(), out_.weight()});
  return all;
}

}  // namespace tacet::nn
