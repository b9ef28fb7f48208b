#include "nn/layers/block.h"

#include "nn/layers/layer_trace.h"
#include "ops/attention/core/catalogue.h"
#include "ops/view.h"

namespace tacet::nn {
namespace {

using internal::Sublayer, internal::SublayerInput;

/// The places in a block that draw dropout's bits.
enum DropoutSite { attention_weights, attention_output, mlp_output };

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

}  // namespace

Block::Block(Parameters& parameters, const std::string& prefix, const Variant& variant,
             const BlockConfig& config)
    : config_(filled_in(config)),
      norm1_(parameters, prefix + "norm1", config.width, config.norm),
      norm2_(if_mlp<NormLayer>(config, parameters, prefix + "norm2", config.width, config.norm)),
      qkv_(parameters, prefix + "qkv", config.width,
           (config.heads + 2 * config_.kv_heads) * config_.head_width, config.qkv),
      out_(parameters, prefix + "out", config.heads * config_.head_width, config.width, config.out),
      mlp_(if_mlp<Mlp>(config, parameters, prefix, config.width, config_.mlp_width, config.mlp)),
      attention_(parameters, prefix + "attention.", variant,
                 {.heads = config.heads,
                  .head_width = config_.head_width,
                  .length = config.length,
                  .decays = config.attention_decays,
                  .token_width = config.width,
                  .vocabulary = config.vocabulary,
                  .projection_start = config.qkv.start}) {
  if (!config.qk_norm) return;
  q_gain_ =
      parameters.add(prefix + "q_norm.gain", {config_.head_width}, start_constant(1), config.norm.decays);
  k_gain_ =
      parameters.add(prefix + "k_norm.gain", {config_.head_width}, start_constant(1), config.norm.decays);
}

void Block::operator()(Residual& h, const Pass& pass, Index step) const {
  h += attention_update(norm1_(h), h.earlier, pass, step);
  if (norm2_) h += mlp_update((*norm2_)(h), pass);
}

Tensor Block::operator()(const Tensor& h, const Pass& pass, Index step) const {
  require(h && h.rank() == 3 && h.size(2) == config_.width, "Block: h {} is not [B, T, {}]", h.shape(),
          config_.width);
  Residual stream{h, h.dtype()};
  (*this)(stream, pass, step);
  return cast(stream.value(), h.dtype());
}

Residual::Update Block::attention_update(const NormedSum& h, EarlierLayers& earlier, const Pass& pass,
                                         Index step) const {
  const auto body = [&](const SublayerInput& input) { return self_attention(input, earlier, pass, step); };
  return {run_sublayer(attention_.variant(), Sublayer::attention, {h.sum, h.normed}, body),
          dropout_at(attention_output, pass)};
}

Residual::Update Block::mlp_update(const NormedSum& h, const Pass& pass) const {
  const auto body = [&](const SublayerInput& input) { return mlp_.value()(input.x); };
  return {run_sublayer(attention_.variant(), Sublayer::mlp, {h.sum, h.normed}, body),
          dropout_at(mlp_output, pass)};
}

Tensor Block::self_attention(const SublayerInput& input, EarlierLayers& earlier, const Pass& pass,
                             Index step) const {
  const Tensor& x = input.x;
  const std::vector<Tensor> qkv = split_heads(qkv_(x), {config_.heads, config_.kv_heads, config_.kv_heads});
  AttentionInputs inputs{
      .q = qkv[0], .k = qkv[1], .v = qkv[2], .time = pass.positions, .segment = pass.segment};
  if (config_.qk_norm) {
    inputs.q = internal::head_norm(inputs.q, q_gain_, config_.norm.epsilon);
    inputs.k = internal::head_norm(inputs.k, k_gain_, config_.norm.epsilon);
  }
  if (input.presence) inputs.presence = reshape(input.presence, {x.size(0), x.size(1)});

  AttentionOptions options{.causal = config_.causal,
                           .window = pass.window.value_or(config_.window),
                           .dropout = dropout_at(attention_weights, pass),
                           .plain = pass.plain,
                           .absent_tokens_are_finite = true};
  if (pass.caches != nullptr) options.cache = &pass.caches->at(config_.layer);
  if (pass.traces != nullptr) options.trace = &pass.traces->at(config_.layer).attention;
  if (pass.masses != nullptr) options.mass = &pass.masses->emplace_back();
  const Tensor y = attention_(inputs, options, step, x, earlier);
  earlier.add({inputs.q, inputs.k, inputs.v});
  return out_(merge_heads(y));
}

Dropout Block::dropout_at(int site, const Pass& pass) const {
  Dropout noise = pass.noise.at(config_.layer).at(site);
  noise.rate = pass.training ? config_.dropout : 0;
  return noise;
}

std::vector<Linear*> Block::linears() {
  std::vector<Linear*> all = mlp_ ? mlp_->linears() : std::vector<Linear*>();
  all.insert(all.begin(), {&qkv_, &out_});
  for (Linear* projection : attention_.linears()) all.push_back(projection);
  return all;
}

}  // namespace tacet::nn
