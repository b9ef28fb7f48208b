#include "nn/models/transformer.h"

#include <cmath>

#include "engine/launch.h"
#include "nn/layers/block.h"
#include "nn/layers/layer_trace.h"
#include "ops/attention/parts/o.h"
#include "ops/closure.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet {
namespace {

nn::NormConfig norm_of(const ModelConfig& model) {
  return {
      .bias = model.biases, .epsilon = model.norm_epsilon, .decays = model.wide_start, .kind = model.norm};
}

nn::BlockConfig block_of(const ModelConfig& model, Index layer) {
  // As in GPT-2, the layers that write to the residual stream start smaller, since all of them add up there.
  const double inner = 0.02;
  const double residual = inner / std::sqrt(2.0 * static_cast<double>(model.layers));
  const auto linear_of = [&](bool bias, double deviation) {
    return nn::LinearConfig{.bias = bias,
                            .start = model.wide_start ? Start() : start_normal(deviation),
                            .bias_decays = model.wide_start};
  };
  return {.width = model.width,
          .heads = model.heads,
          .kv_heads = model.kv_heads,
          .mlp_width = model.width_of_mlp(),
          .length = model.length,
          .layer = layer,
          .causal = model.causal,
          .window = model.window_of(layer),
          .dropout = model.dropout,
          .norm = norm_of(model),
          .qkv = linear_of(model.attention_biases, inner),
          .out = linear_of(model.attention_biases && model.out_bias, residual),
          .mlp = {.up = linear_of(model.biases, inner),
                  .down = linear_of(model.biases, residual),
                  .gelu_tanh = model.gelu_tanh,
                  .kind = model.mlp},
          .attention_decays = model.wide_start,
          .head_width = model.width_of_head(),
          .qk_norm = model.qk_norm,
          .vocabulary = model.vocabulary};
}

}  // namespace

struct Transformer::Layers {
  ModelConfig config;
  std::vector<Variant> variants = config.variants();
  Parameters parameters;
  Parameter tokens, places, output;
  std::vector<nn::Block> blocks;
  nn::NormLayer norm{parameters, "norm", config.width, norm_of(config)};
  std::optional<double> presence_floor;  // set if a layer closes the whole path: then so do both ends
  DType dtype = DType::f32;
  Index steps_trained = 0;

  explicit Layers(ModelConfig chosen) : config(internal::with_own_formulas(std::move(chosen))) {
    const Start start = start_normal(config.wide_start ? 1 : 0.02);
    tokens = parameters.add("embedding", {config.vocabulary, config.width}, start, true);
    if (config.has_position_table())
      places = parameters.add("positions", {config.table_rows(), config.width}, start, true);
    output = config.tied ? tokens : parameters.add("output", {config.vocabulary, config.width}, start, true);
    for (Index layer = 0; layer < config.layers; ++layer) {
      blocks.emplace_back(parameters, fmt::format("blocks.{}.", layer), variants[layer],
                          block_of(config, layer));
      if (internal::o_part::closes_all(variants[layer]) && !presence_floor)
        presence_floor = variants[layer].number("floor");
    }
  }

  Tensor embed(const Tensor& ids, const Pass& pass) const {
    Tensor h = embedding(tokens, ids);
    if (!places.tensor()) return h;
    const Index first = pass.caches != nullptr ? pass.caches->front().length : 0;
    require(pass.positions || first + ids.size(1) <= config.table_rows(),
            "the model has learned {} positions and cannot read {} tokens; only a model without a position "
            "table goes "
            "past its length",
            config.table_rows(), first + ids.size(1));
    const Tensor place =
        pass.positions ? embedding(places, pass.positions) : slice(places, 0, first, ids.size(1));
    return presence_floor ? o_inject(h, place, *presence_floor) : h + place;
  }
};

Transformer::Transformer(ModelConfig config) : layers_(std::make_unique<Layers>(std::move(config))) {}
Transformer::~Transformer() = default;

void Transformer::initialise(std::uint64_t seed, Device device, DType dtype) {
  initialise_from({}, seed, device, dtype);
}

void Transformer::initialise_from(const std::map<std::string, Tensor>& given, std::uint64_t seed,
                                  Device device, DType dtype) {
  internal::require_computable("Transformer", dtype, device);
  layers_->parameters.initialise_from(given, seed, device, dtype);
  layers_->dtype = dtype;
}

Tensor Transformer::hidden(const Tensor& ids, const Pass& pass) const {
  require(ids.rank() == 2 && ids.count() > 0, "Transformer: the ids {} are not [B, T]", ids.shape());
  require(!pass.positions || pass.positions.shape() == ids.shape(),
          "Transformer: positions {} do not match ids {}", pass.positions.shape(), ids.shape());
  Dropout noise = pass.noise;
  noise.rate = pass.training ? config().dropout : 0;
  nn::Residual h{.sum = dropout(layers_->embed(ids, pass), noise), .dtype = dtype(), .earlier = {.ids = ids}};
  for (Index layer = 0; layer < config().layers; ++layer) {
    layers_->blocks[layer](h, pass, steps_trained());
    if (pass.traces != nullptr) pass.traces->at(layer).stream = h.value();
  }
  const Tensor normed = layers_->norm(h).normed;
  return layers_->presence_floor ? cast(presence(h.sum, *layers_->presence_floor) * normed, dtype()) : normed;
}

Tensor Transformer::logits(const Tensor& ids, const Pass& pass) const {
  return linear(hidden(ids, pass), output_weight());
}

Tensor Transformer::loss(const Tensor& ids, const Tensor& targets, const Pass& pass) const {
  return linear_cross_entropy(hidden(ids, pass), output_weight(), targets);
}

const ModelConfig& Transformer::config() const { return layers_->config; }
const Parameters& Transformer::parameters() const { return layers_->parameters; }
const LearnedAttention& Transformer::attention(Index layer) const {
  require(layer >= 0 && layer < config().layers, "Transformer: there is no layer {} among {}", layer,
          config().layers);
  return layers_->blocks[layer].attention();
}
std::vector<nn::Linear*> Transformer::block_linears() {
  std::vector<nn::Linear*> all;
  for (nn::Block& block : layers_->blocks) {
    for (nn::Linear* linear : block.linears()) all.push_back(linear);
  }
  return all;
}
const Tensor& Transformer::output_weight() const { return layers_->output; }
Device Transformer::device() const { return output_weight().device(); }
DType Transformer::dtype() const { return layers_->dtype; }
Index Transformer::steps_trained() const { return layers_->steps_trained; }
void Transformer::set_steps_trained(Index steps) { layers_->steps_trained = steps; }

}  // namespace tacet
