#include "ops/check/trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/check.h"
#include "engine/gradient_check.h"
#include "ops/attention/afa/afa.h"
#include "ops/attention/core/catalogue.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

bool has_gradient(const std::string& name, const Tensor& x) {
  return is_float(x.dtype()) && name != "dy" && name != "mask" && name != "time";
}

Tensor find_named(const Named& tensors, const std::string& name) {
  return tensors.contains(name) ? tensors.at(name) : Tensor();
}

double norm_of(const Tensor& x) {
  const std::vector<double> values = x.values();
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

/// |found − truth|, and infinity for a NaN or another shape.
double distance(const Tensor& found, const Tensor& truth) {
  if (!found || found.shape() != truth.shape()) return HUGE_VAL;
  const double miss = norm_of(found.copy(DType::f64, Device::cpu) - truth.copy(DType::f64, Device::cpu));
  return std::isnan(miss) ? HUGE_VAL : miss;
}

/// What stands for the size of the terms that make up a result.
double size_of_terms(const Named& inputs) { return norm_of(inputs.at(inputs.contains("dy") ? "dy" : "v")); }

/// In f64, with q, k, v and dy each moved by about one place of bf16.
Named with_last_bits_shaken(const Named& inputs) {
  Named shaken = placed(inputs, DType::f64, Device::cpu);
  for (const char* name : {"q", "k", "v", "dy"})
    shaken[name] = shaken[name] * (1 + Random(0).fork(name).normal(shaken[name].shape(), 0x1p-8, DType::f64));
  return shaken;
}

}  // namespace

Named random_inputs(const Variant& variant, const TrialSizes& sizes, const Random& random, DType dtype) {
  const auto [batch, heads, key_heads, queries, keys, width, value_width] = sizes;
  Named inputs{{"q", random.fork("q").normal({batch, heads, queries, width}, 1, dtype)},
               {"k", random.fork("k").normal({batch, key_heads, keys, width}, 1, dtype)},
               {"v", random.fork("v").normal({batch, key_heads, keys, value_width}, 1, dtype)},
               {"dy", random.fork("dy").normal({batch, heads, queries, value_width}, 1, dtype)}};
  for (const auto& [name, tensor] : learned_tensors(variant, {heads, width, keys, value_width})) {
    const Shape shape = tensor.shape_in_call(batch, keys);
    inputs[name] = random.fork(name).uniform(shape, tensor.ordinary.low, tensor.ordinary.high, wide(dtype));
    if (tensor.is_near_start)
      inputs[name] =
          inputs[name] +
          cast(tensor.is_by_token() ? unsqueeze(tensor.starts(), 1) : tensor.starts(), wide(dtype));
  }
  if (part_that(&Part::reads_presence, variant))
    inputs["presence"] = relu(random.fork("presence").uniform({batch, keys}, -0.25, 1, wide(dtype)));
  return inputs;
}

Named with_random_masking(const Variant& variant, Named inputs, const Random& random) {
  const Index batch = inputs.at("q").size(0);
  const Index keys = inputs.at("k").size(2);
  const Shape pairs = inputs.at("q").shape().with(3, keys);
  const Tensor kept = random.fork("padding").uniform({batch, 1, 1, keys}, 0, 1) > 0.15;
  if (base_of(variant).vector_formula) {  // which takes only padding
    inputs["mask"] = cast(kept, DType::u8);
  } else if (!is_scan(variant)) {
    inputs["mask"] = cast(kept * (random.fork("mask").uniform(pairs, 0, 1) > 0.25), DType::u8);
  }
  if (base_of(variant).takes_score_bias)
    inputs["score_bias"] =
        cast(random.fork("bias").normal(pairs.with(0, 1), 0.5, DType::bf16), wide(inputs.at("q").dtype()));
  if (pairs[2] <= keys && !part_that(&Part::reads_future, variant)) {
    const Tensor cut = random.fork("segment").uniform({batch, 1}, 0, static_cast<double>(keys));
    inputs["segment"] = cast(Tensor::arange(0, keys) > cut, DType::i32);
  }
  return inputs;
}

Named placed(const Named& inputs, DType dtype, Device device) {
  Named moved;
  for (const auto& [name, x] : inputs) {
    const bool is_data = name == "q" || name == "k" || name == "v" || name == "dy";
    if (name == "time" && x.dtype() == DType::f64) {
      moved[name] = x;  // rounding would lose a late stamp's last digits, and only the CPU holds f64
    } else {
      const bool stays = !is_float(x.dtype()) || name == "time";  // its type says how exact the stamps are
      moved[name] = x.copy(is_data ? dtype : stays ? x.dtype() : wide(dtype), device);
    }
  }
  return moved;
}

Named with_variables(const Named& inputs) {
  Named tracked;
  for (const auto& [name, x] : inputs) tracked[name] = has_gradient(name, x) ? variable(x) : x;
  return tracked;
}

AttentionInputs inputs_named(Named inputs) {
  const auto take = [&](const char* name) {
    const auto entry = inputs.extract(name);
    return entry ? entry.mapped() : Tensor();
  };
  AttentionInputs sorted{.q = take("q"),
                         .k = take("k"),
                         .v = take("v"),
                         .presence = take("presence"),
                         .mask = take("mask"),
                         .time = take("time"),
                         .score_bias = take("score_bias"),
                         .segment = take("segment")};
  sorted.learned = std::move(inputs);
  return sorted;
}

Tensor attend_named(const Variant& variant, const Named& inputs, const AttentionOptions& options) {
  return attend_in_model(variant, inputs_named(inputs), options);
}

Tensor attend_bare(const Variant& variant, const Named& inputs, const AttentionOptions& options) {
  AttentionInputs sorted = inputs_named(inputs);
  sorted.learned.erase("dy");
  return attend(variant, sorted, options);
}

Named run_trial(const Variant& variant, const Named& inputs, const AttentionOptions& options,
                decltype(attend_named) forward) {
  const Tensor dy = find_named(inputs, "dy");
  if (!dy) return {{"y", forward(variant, inputs, options)}};
  const Named tracked = with_variables(inputs);
  const Tensor y = forward(variant, tracked, options);
  require(dy.shape() == y.shape(), "attend: dy has shape {}, but y's {} is needed", dy.shape(), y.shape());
  backward(y, dy);
  Named results{{"y", detach(y)}};
  for (const auto& [name, x] : tracked) {
    if (is_tracked(x)) results["d" + name] = gradient(x) ? gradient(x) : Tensor::zeros_like(x);
  }
  return results;
}

double trial_gradient_error(const Variant& variant, const Named& inputs, const AttentionOptions& options,
                            int directions) {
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
  return gradient_error(output, variables, directions);
}

bool all_finite(const Tensor& x) {
  const std::vector<double> values = x.values();
  return std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); });
}

double relative_error(const Tensor& found, const Tensor& truth) {
  const double miss = distance(found, truth);
  return miss == 0 ? 0 : miss / norm_of(truth);
}

Named with_aligned_upstream(const Variant& variant, const Named& inputs, const AttentionOptions& options) {
  constexpr double nudge = 1e-6;
  const Named exact = placed(inputs, DType::f64, Device::cpu);
  const Tensor y = attend_named(variant, exact, options);
  const Tensor& noise = exact.at("dy");
  Tensor dy = noise;
  for (const auto& [name, tensor] :
       learned_tensors(variant, {y.size(1), exact.at("q").size(3), 1, y.size(3)})) {
    if (tensor.is_by_token()) continue;
    Named nudged = exact;
    nudged[name] = exact.at(name) + nudge;
    const Tensor movement = attend_named(variant, nudged, options) - y;
    if (vanishes(movement / nudge, inputs)) continue;
    const double sign = sum(movement * dy).item() < 0 ? -1 : 1;  // so that no tensor undoes another's part
    dy = dy + movement * (sign * norm_of(noise) / norm_of(movement));
  }
  Named aligned = inputs;
  aligned["dy"] = cast(cast(dy, DType::bf16), inputs.at("dy").dtype());
  return aligned;
}

bool vanishes(const Tensor& truth, const Named& inputs) {
  return norm_of(truth) <= 1e-5 * size_of_terms(inputs);
}

std::map<std::string, double> trial_errors(const Named& found, const Named& truth, const Named& inputs) {
  std::map<std::string, double> errors;
  for (const auto& [name, whole] : truth) {
    const auto judged = [&, is_presence = name == "dpresence"](const Tensor& x) {
      if (!is_presence || !x) return x;
      return x.copy(DType::f64, Device::cpu) * (to_device(inputs.at("presence"), Device::cpu) > 0);
    };
    const Tensor ours = judged(find_named(found, name));
    const Tensor right = judged(whole);
    errors[name] =
        vanishes(right, inputs) ? distance(ours, right) / size_of_terms(inputs) : relative_error(ours, right);
  }
  return errors;
}

DeviceTrial::DeviceTrial(const Variant& variant, const Named& given, const AttentionOptions& options,
                         DType dtype, Device device)
    : inputs(with_aligned_upstream(variant, given, options)),
      truth(run_trial(variant, placed(inputs, DType::f64, Device::cpu), options)),
      found(run_trial(variant, placed(inputs, dtype, device), options)),
      slack(dtype == DType::bf16 ? 4 * 0x1p-8 : 2e-4) {
  AttentionOptions plain = options;
  plain.plain = true;
  if (options.f16_products) slack = 4 * 0x1p-11;
  const DType plain_type = options.f16_products ? DType::bf16 : dtype;  // no tensor holds f16
  allowances =
      trial_errors(run_trial(variant, placed(inputs, plain_type, Device::cpu), plain), truth, inputs);
  const Named shaken = run_trial(variant, with_last_bits_shaken(inputs), options);
  for (const auto& [name, sensitivity] : trial_errors(shaken, truth, inputs)) {
    double& allowance = allowances.at(name);
    allowance = std::isfinite(allowance) ? std::min({2 * allowance, 4 * sensitivity, 0.25}) : 0;
  }
}

std::map<std::string, double> DeviceTrial::excess(const Named& results) const {
  std::map<std::string, double> errors = trial_errors(results, truth, inputs);
  for (auto& [name, error] : errors) error -= allowances.at(name);
  return errors;
}

double DeviceTrial::worst_excess() const {
  double worst = 0;
  for (const auto& [name, error] : excess(found)) worst = std::max(worst, error);
  return worst;
}

}  // namespace tacet::internal
