#include "nn/layers/learned_attention.h"

#include "engine/check.h"
#include "ops/attention/core/call.h"
#include "ops/attention/core/catalogue.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet {

LearnedAttention::LearnedAttention(Parameters& parameters, const std::string& prefix, Variant variant,
                                   const Config& config)
    : variant_(std::move(variant)), heads_(config.heads) {
  const internal::HeadSizes sizes{config.heads, config.head_width, config.length};
  for (const auto& entry : internal::learned_tensors(variant_, sizes))
    add_tensor(parameters, prefix, entry.second, config);
  if (const internal::OptionSchedule schedule = internal::schedule_of(variant_); schedule.steps > 0) {
    scheduled_option_ = schedule.option;
    scheduled_ = &parameters.add_scheduled(schedule.steps, schedule.value_at);
  }
}

void LearnedAttention::add_tensor(Parameters& parameters, const std::string& prefix,
                                  const internal::LearnedTensor& tensor, const Config& config) {
  using Source = internal::LearnedTensor::Source;
  const std::string& name = tensor.name;
  Start start = [tensor](Random&, const Shape&) { return tensor.starts(); };
  if (tensor.start_deviation > 0) start = start_normal(tensor.start_deviation);
  if (config.starts.contains(name)) start = config.starts.at(name);
  const bool decays = config.decays && tensor.trains && tensor.may_decay;
  const Index count = tensor.shape.count();
  require(
      config.token_width > 0 || (tensor.source != Source::token_map && tensor.source != Source::projection),
      "LearnedAttention: {} has token values, so it needs a token_width", variant_.name());
  switch (tensor.source) {
    case Source::parameter:
      stored_[name] = {parameters.add(prefix + tensor.stored_name, tensor.shape, start, decays),
                       tensor.from_stored, tensor.trains};
      break;
    case Source::token_map:
      token_maps_[name] = {
          parameters.add(prefix + name + ".weight", {count, config.token_width}, start_constant(0), decays),
          parameters.add(prefix + name + ".bias", tensor.shape, start, decays)};
      break;
    case Source::projection:
      projections_.try_emplace(name, parameters, prefix + name, config.token_width, count,
                               nn::LinearConfig{.bias = false, .start = config.projection_start});
      break;
    case Source::embedding:
      require(config.vocabulary > 0,
              "{} reads an embedding of the token's id, so it needs a model with a vocabulary",
              variant_.name());
      embeddings_[name] =
          parameters.add(prefix + name, {config.vocabulary, count}, start_constant(0), decays);
      break;
    case Source::first_layer:
    case Source::previous_layer:
      borrowed_[name] = {tensor.source == Source::first_layer, tensor.projection};
  }
}

std::map<std::string, Tensor> LearnedAttention::learned() const {
  std::map<std::string, Tensor> values;
  for (const auto& [name, stored] : stored_) {
    const Tensor value = stored.trains ? stored.parameter.tensor() : detach(stored.parameter);
    values[name] = stored.from_stored != nullptr ? stored.from_stored(value) : value;
  }
  return values;
}

Tensor LearnedAttention::operator()(AttentionInputs inputs, const AttentionOptions& options,
                                    Index step) const {
  for (const auto& [name, values] : learned()) inputs.learned[name] = values;
  const Tensor own[] = {inputs.q, inputs.k, inputs.v};
  for (const auto& [name, from] : borrowed_) {  // a layer with none before it borrows from itself
    if (!inputs.learned.contains(name))
      inputs.learned[name] = internal::repeat_heads(own[from.projection], heads_);
  }
  if (scheduled_ != nullptr && scheduled_->step == step)
    inputs.learned[scheduled_option_] = scheduled_->value;
  return internal::attend_in_model(variant_at(step), inputs, options);
}

Tensor LearnedAttention::operator()(AttentionInputs inputs, const AttentionOptions& options, Index step,
                                    const Tensor& tokens, const nn::EarlierLayers& earlier) const {
  const auto by_head = [&](const Tensor& packed) { return split_heads(packed, {heads_})[0]; };
  for (const auto& [name, map] : token_maps_) {
    const Tensor& bias = map.bias;
    // A single number gets its bias apart, in the wide type: a forget gate needs all of its digits.
    inputs.learned[name] = bias.rank() == 1 ? transpose(linear(tokens, map.weight) + bias)
                                            : by_head(linear(tokens, map.weight, reshape(bias, {-1})));
  }
  for (const auto& [name, project] : projections_) inputs.learned[name] = by_head(project(tokens));
  for (const auto& [name, table] : embeddings_) {
    require(static_cast<bool>(earlier.ids), "{} reads an embedding, so it needs the tokens' ids",
            variant_.name());
    inputs.learned[name] = by_head(embedding(table, earlier.ids));
  }
  for (const auto& [name, from] : borrowed_) {
    const std::vector<Tensor>& layer = from.is_from_first ? earlier.first : earlier.previous;
    if (!layer.empty()) inputs.learned[name] = internal::repeat_heads(layer[from.projection], heads_);
  }
  return (*this)(std::move(inputs), options, step);
}

std::vector<nn::Linear*> LearnedAttention::linears() {
  std::vector<nn::Linear*> all;
  for (auto& entry : projections_) all.push_back(&entry.second);
  return all;
}

}  // namespace tacet
