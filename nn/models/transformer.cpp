#include "nn/models/transformer.h"

#include <algorithm>

#include "engine/launch.h"
#include "nn/layers/block.h"
#include "nn/layers/probes.h"
#include "ops/closure.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet {

struct Transformer::Parts {
  ModelConfig config;
  std::vector<Variant> variants = config.variants();
  Parameters parameters;
  Parameter tokens, places, output;
  std::vector<internal::Block> blocks;
  internal::Norm norm{parameters, "norm", config};
  std::optional<double> presence_floor;  // set if a layer closes the whole path: then so do both ends
  DType dtype = DType::f32;
  Index steps_trained = 0;

  explicit Parts(ModelConfig chosen) : config(std::move(chosen)) {
    const Start start = start_normal(config.wide_start ? 1 : 0.02);
    tokens = parameters.add("embedding", {config.vocabulary, config.width}, start, true);
    if (config.has_position_table())
      places = parameters.add("positions", {config.length, config.width}, start, true);
    output = config.tied ? tokens : parameters.add("output", {config.vocabulary, config.width}, start, true);
    for (Index layer = 0; layer < config.layers; ++layer)
      blocks.emplace_back(parameters, config, layer, variants[layer]);
    const auto closed = std::find_if(variants.begin(), variants.end(), internal::closes_all);
    if (closed != variants.end()) presence_floor = closed->number("floor");
  }

  Tensor embed(const Tensor& ids, const Pass& pass) const {
    Tensor h = embedding(tokens, ids);
    if (!places.tensor()) return h;
    const Index first =
        pass.probes != nullptr && !pass.probes->histories.empty() ? pass.probes->histories[0].length : 0;
    require(pass.positions || first + ids.size(1) <= config.length,
            "the model has learned {} positions and cannot read {} tokens; only `rope` and `afa` models go "
            "past their length",
            config.length, first + ids.size(1));
    const Tensor place =
        pass.positions ? embedding(places, pass.positions) : slice(places, 0, first, ids.size(1));
    return presence_floor ? o_inject(h, place, *presence_floor) : h + place;
  }
};

Transformer::Transformer(ModelConfig config) : parts_(std::make_unique<Parts>(std::move(config))) {}
Transformer::~Transformer() = default;

void Transformer::initialise(std::uint64_t seed, Device device, DType dtype) {
  internal::require_computable("Transformer", dtype, device);
  parts_->parameters.initialise(seed, device, dtype);
  parts_->dtype = dtype;
}

Tensor Transformer::hidden(const Tensor& ids, const Pass& pass) const {
  require(ids.rank() == 2 && ids.count() > 0, "Transformer: the ids {} are not [B, T]", ids.shape());
  require(!pass.positions || pass.positions.shape() == ids.shape(),
          "Transformer: positions {} do not match ids {}", pass.positions.shape(), ids.shape());
  Dropout noise = pass.noise;
  noise.rate = pass.training ? config().dropout : 0;
  internal::Stream stream{dropout(parts_->embed(ids, pass), noise)};
  for (const internal::Block& block : parts_->blocks) block(stream, pass, noise, dtype(), steps_trained());
  const Tensor normed = parts_->norm(stream, dtype());
  return parts_->presence_floor ? cast(presence(stream.sum, *parts_->presence_floor) * normed, dtype())
                                : normed;
}

Tensor Transformer::logits(const Tensor& ids, const Pass& pass) const {
  return linear(hidden(ids, pass), output_weight());
}

Tensor Transformer::loss(const Tensor& ids, const Tensor& targets, const Pass& pass) const {
  return linear_cross_entropy(hidden(ids, pass), output_weight(), targets);
}

const ModelConfig& Transformer::config() const { return parts_->config; }
const Parameters& Transformer::parameters() const { return parts_->parameters; }
const LearnedAttention& Transformer::attention(Index layer) const {
  require(layer >= 0 && layer < config().layers, "Transformer: there is no layer {} among {}", layer,
          config().layers);
  return parts_->blocks[layer].attention();
}
const Tensor& Transformer::output_weight() const { return parts_->output; }
Device Transformer::device() const { return output_weight().device(); }
DType Transformer::dtype() const { return parts_->dtype; }
Index Transformer::steps_trained() const { return parts_->steps_trained; }
void Transformer::set_steps_trained(Index steps) { parts_->steps_trained = steps; }

}  // namespace tacet
