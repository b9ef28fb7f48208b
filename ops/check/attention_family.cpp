#include "ops/check/attention_family.h"

#include <algorithm>
#include <cmath>

#include "engine/check.h"
#include "ops/attention/core/catalogue.h"
#include "ops/check/op_families.h"
#include "ops/check/trial.h"
#include "ops/elementwise.h"
#include "ops/formula/vectors/definition.h"
#include "ops/formula/weights/attend.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// The median of the rows' relative errors. Rows that are truly zero have none.
double error_of_typical_row(const Tensor& found, const Tensor& truth) {
  const Tensor miss = found.copy(DType::f64, Device::cpu) - truth;
  std::vector<double> errors = sqrt(dot(miss, miss) / dot(truth, truth)).values();
  std::erase_if(errors, [](double error) { return !std::isfinite(error); });
  std::ranges::sort(errors);
  return errors.empty() ? HUGE_VAL : errors[errors.size() / 2];
}

/// A result may err as much as its DeviceTrial allows, but by more than 4% only in a minority of its rows.
/// Right kernels do that when a part such as `rope` rounds q and k again, and some scores cross a kink like
/// ReLU's.
std::string first_fault(const DeviceTrial& trial) {
  constexpr double usual_limit = 0.04;
  for (const auto& [name, error] : trial_errors(trial.found, trial.truth, trial.inputs)) {
    const Tensor& truth = trial.truth.at(name);
    double limit = trial.allowances.at(name) + trial.slack;
    const bool most_rows_are_right = error <= limit && truth.rank() == 4 &&
                                     error_of_typical_row(trial.found.at(name), truth) <= usual_limit;
    if (!most_rows_are_right) limit = std::min(limit, usual_limit);
    if (std::string fault = fault_of(name, error, limit); !fault.empty()) return fault;
  }
  return "";
}

std::string fault_at(const Variant& variant, const AttentionUse& use, const TrialSizes& sizes,
                     double dropout_rate) {
  std::string fault;
  // Rounding may put a score on the other side of a kink, and in a row with few keys that moves the whole
  // gradient. Such a miss comes and goes with the seed, whereas a wrong kernel fails with every seed.
  for (const std::uint64_t seed : {0, 1, 2, 3}) {
    Named inputs = random_inputs(variant, sizes, Random(seed), DType::bf16);
    if (use.time_stamps) inputs["time"] = unsqueeze(1.5 * Tensor::arange(0, sizes.keys), 0);
    if (use.masking) inputs = with_random_masking(variant, inputs, Random(seed));
    DeviceTrial trial(variant, inputs, {.dropout = {dropout_rate, seed}, .f16_products = use.f16_products},
                      use.dtype);
    if (!all_finite(trial.truth.at("y"))) continue;  // the formula is at fault, and the real call will say so
    // With few queries, a learned tensor's gradient is mostly rounding. The square call judges it instead.
    if (sizes.queries < sizes.keys)
      std::erase_if(trial.truth, [](const auto& result) { return result.second.rank() < 4; });
    fault = first_fault(trial);
    if (fault.empty()) break;
  }
  return fault;
}

/// Tries a square call, as in training, and one with few queries, as in decoding, where the keys are split.
void require_right_variant(const Variant& variant, const AttentionUse& use, const std::string& remark) {
  const std::string name =
      fmt::format("attention {}{} at width {}{}{}{} in {}", variant.name(), remark, use.width,
                  use.value_width != use.width ? fmt::format(" and {}", use.value_width) : "",
                  use.time_stamps ? " with time stamps" : "", use.masking ? ", masked," : "",
                  use.f16_products ? "f16" : to_string(use.dtype));
  require_right_family(name, [&] {
    // 150 tokens make a second block of queries, a tile with no hidden key, and a buffer that is filled
    // twice.
    const TrialSizes square{1, use.heads, 1, 150, 150, use.width, use.value_width};
    const TrialSizes long_rows{1, use.heads, 1, 8, 520, use.width, use.value_width};
    std::string fault = fault_at(variant, use, square, 0.1);
    if (!fault.empty() || part_that(&Part::filters_queries, variant) != nullptr) return fault;
    return fault_at(variant, use, long_rows, 0);
  });
}

void require_right_formula(const Variant& variant, AttentionUse use) {
  const formula::Definition& definition = *base_of(variant).formula;
  if (!definition.formula.reads(formula::head_count)) use.heads = 2;  // else their number is compiled in
  const std::uint64_t identity = Random(use.heads).fork(variant.formula()).word() >> 32U;
  const formula::OnePass& parts = definition.compiled(variant, use.heads, use.width).one_pass;
  try {
    if (definition.compiled_rule(parts, use.dtype, std::max(use.width, use.value_width)) != nullptr)
      return require_right_variant(variant, use, fmt::format(" (formula {:08x}, compiled)", identity));
  } catch (const WrongGpu& wrong) {
    definition.rule_failure = wrong.what();
  }
  require_right_variant(variant, use, fmt::format(" (formula {:08x}, interpreted)", identity));
}

Index hash_of(const std::string& text) { return static_cast<Index>(std::hash<std::string>()(text)); }

/// All vector formulas run on the same few kernels. So one that uses them all stands for the user's, whose
/// own maths might be too sensitive to rounding to judge them by.
void require_right_vector_kernels(Device device, DType dtype) {
  on_first_use(device, {static_cast<Index>(dtype)}, [&] {
    require_right_ops(device, dtype);
    const Formulas formula{{"vectors",
                            "c = conv(3); g = token(0, d); a = learned(0.5); m = matrix(d, d)\n"
                            "y = attend(rope(q), c(k), m(v) + a * shift(v, 2))\n"
                            "y * sigmoid(g) + softmax(join(q[4:], k[:4])) + cumsum(norm(v)) / (i + 8)"}};
    require_right_variant(Variant("sm_vectors", formula), {dtype, 2, 16, 16, false, true}, "");
  });
}

void require_right_base_and_parts(Device device, const Variant& variant, const AttentionUse& use) {
  const bool is_formula = base_of(variant).formula != nullptr;
  const bool changes_power = !is_formula && (variant.sets("p") || variant.sets("warm"));
  const Index flags = (use.time_stamps ? 1 : 0) + (use.masking ? 2 : 0) + (changes_power ? 4 : 0);
  const std::array<Index, 8> key{hash_of(variant.name()),
                                 hash_of(variant.formula()),
                                 flags,
                                 static_cast<Index>(use.dtype),
                                 use.heads,
                                 use.width,
                                 use.value_width,
                                 use.f16_products ? 1 : 0};
  on_first_use(device, key, [&] {
    require_right_ops(device, use.dtype);
    // A large gain or power would multiply the rounding, and so could hide a fault. Moderate values run the
    // same kernels: `pn` has one set for its usual power, and one for every other.
    const Variant moderate = variant.sets("gain") ? variant.with("gain", 1) : variant;
    if (is_formula) return require_right_formula(moderate, use);
    AttentionUse two_heads = use;
    two_heads.heads = 2;
    if (!changes_power) return require_right_variant(moderate, two_heads, "");
    require_right_variant(moderate.with("p", 10), two_heads, " (the usual power)");
    require_right_variant(moderate.with("p", 6), two_heads, " (any other power)");
  });
}

}  // namespace

void require_right_attention(Device device, const Variant& variant, const AttentionUse& use) {
  if (device == Device::cpu) return;
  const auto is_vector_formula = [](const Part* part) { return part->vector_formula != nullptr; };
  if (std::ranges::none_of(parts_of(variant), is_vector_formula))
    return require_right_base_and_parts(device, variant, use);
  require_right_vector_kernels(device, use.dtype);
  for (const Part* part : parts_of(variant)) {
    if (is_vector_formula(part) && part->vector_formula->formula.uses(kernels::Op::read))
      require_right_delta_rule(device);
  }
  for (const HeadSizes& sizes : calls_of_base(variant, {use.heads, use.width, 1, use.value_width})) {
    AttentionUse inner = use;
    inner.width = sizes.width;
    inner.value_width = sizes.value_width;
    require_right_base_and_parts(device, without_vector_formulas(variant), inner);
  }
}

void require_right_attention(const AttentionCall& call) {
  const bool masking = call.masking.mask || call.masking.score_bias || call.masking.documents;
  require_right_attention(call.q.device(), call.variant,
                          {call.q.dtype(), call.heads(), call.width, call.v.size(3),
                           static_cast<bool>(call.time), masking, call.options.f16_products});
}

}  // namespace tacet::internal
