#include "apps/trial.h"

#include <algorithm>
#include <cmath>

#include "engine/check.h"
#include "engine/gradient_check.h"
#include "ops/elementwise.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

/// The bounds between which a learned tensor is drawn.
std::pair<double, double> ordinary_range(const std::string& name, const TrialSizes& sizes) {
  const auto width = static_cast<double>(sizes.width), keys = static_cast<double>(sizes.keys);
  const std::map<std::string, std::pair<double, double>> ranges{
      {"width", {2, 12}},          {"centre", {1, std::max(2.0, keys / 8)}},
      {"strength", {-1, 1}},       {"mu", {0.001, 0.1}},
      {"process", {0.2, 1.5}},     {"key_noise", {0.2, 1.5}},
      {"query_noise", {0.2, 1.5}}, {"nu", {width, 3 * width}},
      {"beta", {0.7, 1.5}},        {"omega", {-1, 1}},
      {"mix", {0.2, 0.9}}};
  return ranges.contains(name) ? ranges.at(name) : std::pair{-0.5, 0.5};
}

bool has_gradient(const std::string& name, const Tensor& x) {
  return is_float(x.dtype()) && name != "dy" && name != "mask" && name != "time";
}

Tensor find_named(const Named& tensors, const std::string& name) {
  return tensors.contains(name) ? tensors.at(name) : Tensor();
}

}  // namespace

Named random_inputs(const Variant& variant, const TrialSizes& sizes, const Random& random, DType dtype) {
  const auto [batch, heads, key_heads, queries, keys, width, value_width] = sizes;
  Named inputs{{"q", random.fork("q").normal({batch, heads, queries, width}, 1, dtype)},
               {"k", random.fork("k").normal({batch, key_heads, keys, width}, 1, dtype)},
               {"v", random.fork("v").normal({batch, key_heads, keys, value_width}, 1, dtype)},
               {"dy", random.fork("dy").normal({batch, heads, queries, value_width}, 1, dtype)}};
  for (const auto& [name, shape] : variant.learned(heads, width)) {
    const auto [low, high] = ordinary_range(name, sizes);
    inputs[name] = random.fork(name).uniform(shape, low, high, wide(dtype));
  }
  if (variant.has("o"))
    inputs["presence"] = relu(random.fork("presence").uniform({batch, keys}, -0.25, 1, wide(dtype)));
  return inputs;
}

Named placed(const Named& inputs, DType dtype, Device device) {
  Named moved;
  for (const auto& [name, x] : inputs) {
    const bool is_data = name == "q" || name == "k" || name == "v" || name == "dy";
    moved[name] = x.copy(is_data ? dtype : is_float(x.dtype()) ? wide(dtype) : x.dtype(), device);
  }
  return moved;
}

Named with_variables(const Named& inputs) {
  Named tracked;
  for (const auto& [name, x] : inputs) tracked[name] = has_gradient(name, x) ? variable(x) : x;
  return tracked;
}

Tensor attend_named(const Variant& variant, const Named& inputs, const AttentionOptions& options) {
  const auto input = [&](const char* name) { return find_named(inputs, name); };
  return attend(variant,
                {input("q"), input("k"), input("v"), inputs, input("presence"), input("mask"), input("time")},
                options);
}

Named run_trial(const Variant& variant, const Named& inputs, const AttentionOptions& options) {
  const Tensor dy = find_named(inputs, "dy");
  if (!dy) return {{"y", attend_named(variant, inputs, options)}};
  const Named tracked = with_variables(inputs);
  const Tensor y = attend_named(variant, tracked, options);
  require(dy.shape() == y.shape(), "attend: dy has shape {}, but y's {} is needed", dy.shape(), y.shape());
  backward(y, dy);
  Named results{{"y", detach(y)}};
  for (const auto& [name, x] : tracked) {
    if (is_tracked(x)) results["d" + name] = gradient(x) ? gradient(x) : Tensor::zeros_like(x);
  }
  return results;
}

double trial_gradient_error(const Variant& variant, const Named& inputs, const AttentionOptions& options,
                            int probes) {
  const Named tracked = with_variables(inputs);
  std::vector<Tensor> variables;
  for (const auto& [name, x] : tracked) {
    if (is_tracked(x)) variables.push_back(x);
  }
  // A nudge must not make a presence negative, so those that are 0 stay 0.
  const Tensor present = inputs.contains("presence") ? inputs.at("presence") > 0 : Tensor();
  const auto output = [&] {
    Named nudged = tracked;
    if (present) nudged["presence"] = tracked.at("presence") * present;
    return attend_named(variant, nudged, options);
  };
  return gradient_error(output, variables, probes);
}

bool all_finite(const Tensor& x) {
  const std::vector<double> values = x.values();
  return std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); });
}

double relative_error(const Tensor& found, const Tensor& truth, double more_floor) {
  if (!found || found.shape() != truth.shape()) return HUGE_VAL;
  if (truth.count() == 0) return 0;
  const std::vector<double> ours = found.values(), right = truth.values();
  double miss = 0, size = 0;
  for (std::size_t i = 0; i < right.size(); ++i) {
    miss += (ours[i] - right[i]) * (ours[i] - right[i]);
    size += right[i] * right[i];
  }
  const double error = std::sqrt(miss) / (std::sqrt(size) + 1e-2 * std::sqrt(right.size()) + more_floor);
  return std::isnan(error) ? HUGE_VAL : error;
}

std::map<std::string, double> trial_errors(const Named& found, const Named& truth, const Named& inputs,
                                           double sum_floor) {
  double terms = 0;
  if (inputs.contains("dy")) {
    for (const double value : inputs.at("dy").values()) terms += value * value;
  }
  std::map<std::string, double> errors;
  for (const auto& [name, right] : truth) {
    const bool is_presence = name == "dpresence", is_sum = right.rank() < 4 && !is_presence;
    const auto judged = [&](const Tensor& x) {
      if (!is_presence || !x) return x;
      return x.copy(DType::f64, Device::cpu) * (to_device(inputs.at("presence"), Device::cpu) > 0);
    };
    errors[name] = relative_error(judged(find_named(found, name)), judged(right),
                                  is_sum ? sum_floor * std::sqrt(terms) : 0);
  }
  return errors;
}

std::map<std::string, double> bf16_excess(const Variant& variant, const Named& inputs,
                                          AttentionOptions options) {
  const Named truth = run_trial(variant, placed(inputs, DType::f64, Device::cpu), options);
  const auto errors = [&](bool plain) {
    options.plain = plain;
    return trial_errors(run_trial(variant, placed(inputs, DType::bf16, Device::cuda), options), truth, inputs,
                        0.5);
  };
  std::map<std::string, double> excess = errors(false);
  for (const auto& [name, error] : errors(true)) excess.at(name) -= std::isfinite(error) ? 2 * error : 0;
  return excess;
}

}  // namespace tacet::apps
