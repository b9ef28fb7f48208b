#include "nn/layers/learned_attention.h"

#include <cmath>

#include "engine/check.h"
#include "kernels/math/rows/warm.h"
#include "ops/elementwise.h"

namespace tacet {
namespace {

/// How one learned tensor is stored, and the stored parameter's start at (row, column).
struct Storage {
  Tensor (*to_value)(const Tensor&);
  std::function<double(Index, Index)> start;
};

Tensor as_stored(const Tensor& x) { return x; }

Storage starting_at(double value, Tensor (*to_value)(const Tensor&) = as_stored) {
  return {to_value, [value](Index, Index) { return value; }};
}

/// Stored as the inverse of softplus, so that training keeps it positive.
Storage kept_positive(const std::function<double(Index)>& of_head) {
  return {softplus, [of_head](Index head, Index) {
            const double value = std::max(of_head(head), 1e-6);
            return value + std::log(-std::expm1(-value));
          }};
}

/// AFA's frequencies come in ± pairs and are dealt to the heads in bands, slowest first. A head forgets in
/// proportion to its top speed, except that the slowest quarter never forget.
Storage afa_storage(const std::string& name, Index heads, Index width, bool learned_dynamics) {
  const Index channels = width / 2, speeds = (width + 2) / 4;
  const auto speed = [=](Index head, Index place) {
    return std::pow(10000.0, -static_cast<double>((heads - head) * speeds - 1 - place) /
                                 static_cast<double>(heads * speeds));
  };
  const auto mu = [=](Index head) { return head >= heads / 4 ? 0.05 * speed(head, speeds - 1) : 0.0; };
  if (name == "omega")
    return {as_stored,
            [=](Index head, Index c) { return c % 2 == 0 ? speed(head, c / 2) : -speed(head, c / 2); }};
  if (name == "mix") return starting_at(0, sigmoid);
  if (name == "mu" && !learned_dynamics) return {as_stored, [=](Index head, Index) { return mu(head); }};
  if (name == "mu") return kept_positive(mu);
  if (name == "process") return kept_positive([=](Index head) { return 0.2 * mu(head) + 1e-6; });
  return kept_positive(
      [value = name == "nu" ? 4.0 * static_cast<double>(channels) + 2 : 1.31](Index) { return value; });
}

Storage storage_of(const std::string& name, const Variant& variant, const LearnedAttention::Config& config) {
  if (name == "tau") return starting_at(variant.number("start"));
  if (name == "width") return starting_at(std::log(8.0), exp);
  if (name == "strength") return starting_at(0, tanh);
  if (name == "centre") {
    const double first = std::max(1.0, static_cast<double>(config.length) / variant.number("period"));
    return {exp,
            [first](Index, Index scale) { return std::log(std::ldexp(first, static_cast<int>(scale))); }};
  }
  return variant.has("afa")
             ? afa_storage(name, config.heads, config.head_width, variant.word("dynamics") == "learned")
             : starting_at(0);
}

Start start_of(const Storage& storage) {
  return [at = storage.start](Random&, const Shape& shape) {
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
  require(config.head_width % 2 == 0 || !(variant_.has("afa") || variant_.has("rope")),
          "{} turns pairs of numbers, so the head width must be even, not {}; change the width or the number "
          "of heads",
          variant_.name(), config.head_width);
  for (const auto& [name, shape] : variant_.learned(config.heads, config.head_width)) {
    const Storage storage = storage_of(name, variant_, config);
    const bool trains = (name != "mu" && name != "omega") || variant_.word("dynamics") == "learned";
    // A fixed μ is stored bare, so that it can be exactly 0; its own name keeps it from being read as a
    // learned one.
    const std::string stored_name = name == "mu" && !trains ? "fixed_mu" : name;
    const Start start = config.starts.contains(name) ? config.starts.at(name) : start_of(storage);
    stored_[name] = {parameters.add(prefix + stored_name, shape, start, config.decays && trains),
                     storage.to_value, trains};
  }
}

Variant LearnedAttention::variant_at(Index step) const {
  const double warm = variant_.number("warm"), done = static_cast<double>(step);
  return done < warm ? variant_.with("p", kernels::warm_power(variant_.number("p"), done, warm)) : variant_;
}

std::map<std::string, Tensor> LearnedAttention::learned() const {
  std::map<std::string, Tensor> values;
  for (const auto& [name, stored] : stored_)
    values[name] = stored.to_value(stored.trains ? stored.parameter.tensor() : detach(stored.parameter));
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
