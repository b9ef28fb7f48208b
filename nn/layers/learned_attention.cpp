#include "nn/layers/learned_attention.h"

#include "engine/check.h"
#include "kernels/math/rows/warm.h"
#include "ops/attention/core/catalogue.h"

namespace tacet {
namespace {

using internal::LearnedTensor;

Start start_of(const LearnedTensor& tensor) {
  return [at = tensor.start](Random&, const Shape& shape) {
    std::vector<double> values(shape.count());
    const Index columns = shape.count() / shape[0];
    for (Index i = 0; i < shape.count(); ++i) values[i] = at(i / columns, i % columns);
    return Tensor::from(values, shape);
  };
}

}  // namespace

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
    const Start start = config.starts.contains(name) ? config.starts.at(name) : start_of(tensor);
    const bool decays = config.decays && tensor.trains;
    stored_[name] = {parameters.add(prefix + tensor.stored_name, tensor.shape, start, decays),
                     tensor.from_stored, tensor.trains};
  }
}

Variant LearnedAttention::variant_at(Index step) const {
  const double warm = variant_.number("warm"), done = static_cast<double>(step);
  return done < warm ? variant_.with("p", kernels::warm_power(variant_.number("p"), done, warm)) : variant_;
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
  inputs.learned = learned();
  const bool is_fused = !options.plain && options.trace == nullptr;
  if (options.warm_step && is_fused && static_cast<double>(step) < variant_.number("warm"))
    return attend(variant_, inputs, options);
  AttentionOptions settled = options;
  settled.warm_step = {};
  return attend(variant_at(step), inputs, settled);
}

}  // namespace tacet
