#include "nn/layers/learned_attention.h"

#include "engine/check.h"
#include "ops/attention/core/call.h"
#include "ops/attention/core/catalogue.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/view.h"

namespace tacet {

LearnedAttention::LearnedAttention(Parameters& parameters, const std::string& prefix, Variant variant,
                                   const Config& config)
    : variant_(std::move(variant)) {
  require(
      config.head_width % 2 == 0 || !internal::part_that(&internal::Part::rotates, variant_),
      "{} rotates pairs of numbers, so the head width must be even, not {}; change the width or the number "
      "of heads",
      variant_.name(), config.head_width);
  const internal::HeadSizes sizes{config.heads, config.head_width, config.length};
  for (const auto& [name, tensor] : internal::learned_tensors(variant_, sizes)) {
    const Start usual = [values = tensor.starts()](Random&, const Shape&) { return values; };
    const Start start = config.starts.contains(name) ? config.starts.at(name) : usual;
    const bool decays = config.decays && tensor.trains;
    if (tensor.is_by_token) {
      require(config.token_width > 0, "LearnedAttention: {} has token values, so it needs a token_width",
              variant_.name());
      token_maps_[name] = {parameters.add(prefix + name + ".weight", {config.heads, config.token_width},
                                          start_constant(0), decays),
                           parameters.add(prefix + name + ".bias", tensor.shape, start, decays)};
      continue;
    }
    stored_[name] = {parameters.add(prefix + tensor.stored_name, tensor.shape, start, decays),
                     tensor.from_stored, tensor.trains};
  }
  if (const internal::OptionSchedule schedule = internal::schedule_of(variant_); schedule.steps > 0) {
    scheduled_option_ = schedule.option;
    scheduled_ = &parameters.add_scheduled(schedule.steps, schedule.value_at);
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
  if (scheduled_ != nullptr && scheduled_->step == step)
    inputs.learned[scheduled_option_] = scheduled_->value;
  return internal::attend_in_model(variant_at(step), inputs, options);
}

Tensor LearnedAttention::operator()(AttentionInputs inputs, const AttentionOptions& options, Index step,
                                    const Tensor& tokens) const {
  for (const auto& [name, map] : token_maps_)
    inputs.learned[name] = transpose(linear(tokens, map.weight) + map.bias);  // added apart, in the wide type
  return (*this)(std::move(inputs), options, step);
}

}  // namespace tacet
