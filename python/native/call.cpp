#include "python/native/call.h"

#include <algorithm>

#include "kernels/math/rows/warm.h"
#include "ops/attention/afa/afa.h"
#include "ops/attention/core/catalogue.h"
#include "ops/view.h"

namespace tacet::python {
namespace {

using internal::LearnedTensor;
using LearnedTensors = std::map<std::string, LearnedTensor>;

/// A misspelt `mask` would otherwise change the result without a word.
void refuse_unread(const Variant& variant, const Named& inputs, const LearnedTensors& learned) {
  static const std::vector<std::string> read_by_all{"q", "k", "v", "mask", "score_bias", "segment", "time"};
  const auto reads_presence = [&] { return internal::part_that(&internal::Part::reads_presence, variant); };
  for (const auto& [name, x] : inputs) {
    if (std::ranges::count(read_by_all, name) > 0 || learned.contains(name)) continue;
    if (name == "presence" && reads_presence()) continue;
    std::vector<std::string> read = read_by_all;
    if (reads_presence()) read.emplace_back("presence");
    for (const auto& entry : learned) read.push_back(entry.first);
    fail("{} does not read `{}`{} it takes {}", variant.name(), name, did_you_mean(name, read), listed(read));
  }
}

/// Only on the CPU, since a GPU would have to be waited for.
void require_in_domain(const std::string& name, const Tensor& x, LearnedTensor::Domain domain) {
  if (domain == LearnedTensor::Domain::any || x.device() != Device::cpu) return;
  const double lowest = std::ranges::min(x.values());
  require(!(lowest < 0), "`{}` holds {}; it cannot be negative", name, lowest);
  require(lowest != 0 || domain != LearnedTensor::Domain::positive, "`{}` holds 0; it must be above 0", name);
}

AttentionInputs checked_inputs(const Variant& variant, Named inputs, const Settings& settings) {
  require(inputs.contains("q") && inputs.at("q").rank() == 4, "q must be [B, H, Tq, D]");
  const Shape q = inputs.at("q").shape();
  const LearnedTensors learned = internal::learned_tensors(variant, {q[1], q[3], 1});
  refuse_unread(variant, inputs, learned);
  for (auto& [name, x] : inputs) {
    if (name == "presence") require_in_domain(name, x, LearnedTensor::Domain::not_negative);
    if (!learned.contains(name)) continue;
    const LearnedTensor& declared = learned.at(name);
    if (x.rank() == 0) x = reshape(x, {1});
    if (settings.stored && declared.from_stored != nullptr) x = declared.from_stored(x);
    if (!settings.stored) require_in_domain(name, x, declared.domain);
  }
  return apps::inputs_named(inputs);
}

AttentionOptions options_of(const Settings& settings) {
  return {.causal = settings.causal, .window = settings.window, .dropout = {settings.dropout, settings.seed}};
}

void write_result(const char* name, const Tensor& place, const Tensor& result) {
  require(place.shape() == result.shape(), "{} has shape {}, not {}", name, result.shape(), place.shape());
  if (place.data() != result.data()) place.assign(result);
}

}  // namespace

Variant variant_at(const Variant& variant, Index step) {
  if (step < 0 || step >= internal::warm_steps(variant)) return variant;
  const auto warm = static_cast<double>(internal::warm_steps(variant));
  return variant.with("p", kernels::warm_power(variant.number("p"), static_cast<double>(step), warm));
}

Tensor attend_into(const Tensor& y, const Variant& variant, const Named& inputs, const Settings& settings) {
  const Tensor result = attend(variant_at(variant, settings.step), checked_inputs(variant, inputs, settings),
                               options_of(settings));
  write_result("y", y, result);
  return result;
}

void backward_into(const Named& gradients, const Named& inputs, const Tensor& result, const Tensor& dy) {
  for (const auto& [name, place] : gradients) {
    const bool is_projection = name == "q" || name == "k" || name == "v";
    if (is_projection && place.strides()[3] == 1)  // the kernels write there at once
      internal::set_home(inputs.at(name), [home = place] { return home; });
  }
  if (is_tracked(result)) backward(result, dy);
  for (const auto& [name, place] : gradients) {
    if (const Tensor found = gradient(inputs.at(name))) {
      write_result("a gradient", place, found);
    } else {
      place.fill(0);
    }
  }
}

void weigh_into(const Tensor& weights, const Variant& variant, Named inputs, const Settings& settings) {
  require(inputs.contains("v") || !internal::is_scan(variant), "the weights of {} depend on `v`; pass it too",
          variant.name());
  inputs.emplace("v", inputs.at("k"));  // if there is none
  internal::AttentionTrace trace;
  AttentionOptions options = options_of(settings);
  options.trace = &trace;
  attend(variant_at(variant, settings.step), checked_inputs(variant, inputs, settings), options);
  write_result("the weights", weights, trace.weights);
}

}  // namespace tacet::python
