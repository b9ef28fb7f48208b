// The stages that all forms of AFA share: the rotating frame before the estimate, and the output after it.
#include "ops/attention/afa/afa.h"

#include <algorithm>
#include "kernels/math/rule_table.h"
#include "ops/attention/afa/forms.h"
#include "ops/attention/core/fused.h"
#include "ops/attention/core/rotate.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

Tensor isotropic_estimate(const AttentionCall& call) {
  return run_rule(call, {.index = kernels::rule_index<kernels::AdaptiveFilter<float>>,
                         .settings = robust_weight(call),
                         .query_value = dot(call.q, call.q),
                         .key_value = dot(call.k, call.k),
                         .head_values = filter_head_values(call, 1)});
}

/// One run of the kernel for the residual's part along q, and one for the part across it.
Tensor radial_means(const AttentionCall& call) {
  const Tensor by_part = reshape(filter_head_values(call, 2), {call.heads(), -1, 2});
  RuleInputs rule{.index = kernels::rule_index<kernels::RadialFilter<float>>,
                  .settings = robust_weight(call),
                  .query_value = dot(call.q, call.q),
                  .key_value = dot(call.k, call.k)};
  std::vector<Tensor> means;
  for (const int across : {0, 1}) {
    rule.settings.option[kernels::afa_across] = across;
    rule.head_values = contiguous(transpose(slice(by_part, 2, across, 1)));
    means.push_back(run_rule(call, rule));
  }
  return concatenate(means, 3);
}

Tensor fused_estimate(const AttentionCall& call) {
  const std::string form = call.variant.word("form");
  if (form == "tensor") return tensor_estimate(call);
  if (form == "radial") return radial_means(call);
  return form == "recursive" ? recursive_estimate(call) : isotropic_estimate(call);
}

Tensor length_of(const Tensor& x) { return sqrt(dot(x, x) + 1e-12); }

/// The first mean sets the radius. The part of the second that is tangent to the token's own value turns
/// that value along a great circle.      means: [B, H, Tq, 2·D]
Tensor geodesic_step(const Tensor& means, const Tensor& own) {
  const Index width = own.size(3);
  const Tensor radial = slice(means, 3, 0, width), tangential = slice(means, 3, width, width);
  const Tensor own_length = length_of(own), unit = own / own_length;
  const Tensor tangent = tangential - dot(tangential, unit) * unit, arc = length_of(tangent);
  const Tensor radius = dot(radial, unit), angle = arc / own_length;
  return radius * cos(angle) * unit + radius * sin(angle) / arc * tangent;
}

/// Blends the token's own value with the estimate, and advances one unit of time: times e^(−μ + iω).
Tensor predict_next(const AttentionCall& call, const Tensor& estimate, const Tensor& own) {
  const Tensor omega = unsqueeze(call.by_head("omega"), 3), decay = exp(-unsqueeze(call.by_head("mu"), 3));
  const Tensor advance = reshape(decay * concatenate({cos(omega), sin(omega)}, 3), {-1, 1, call.width});
  return rotate(cast(own + call.by_head("mix") * (estimate - own), own.dtype()), advance);
}

}  // namespace

kernels::Settings robust_weight(const AttentionCall& call) {
  const std::string weight = call.variant.word("weight");
  const double kappa = call.variant.number("kappa");
  kernels::Settings settings;
  if (weight == "gauss") settings.option[kernels::afa_lambda] = 1;
  if (weight == "student") {
    settings.option[kernels::afa_kappa_0] = kappa > 0 ? kappa : 1;
    settings.option[kernels::afa_kappa_1] = kappa > 0 ? 0 : 2 / static_cast<double>(call.width);
  }
  return settings;
}

Tensor packed_head_values(const AttentionCall& call, std::initializer_list<const char*> names,
                          Index channels) {
  std::vector<Tensor> values;
  for (const char* name : names)
    values.push_back(broadcast_to(call.by_head(name), {call.heads(), 1, channels}));
  return concatenate(values, 2);
}

Tensor filter_head_values(const AttentionCall& call, Index channels) {
  return packed_head_values(call, {"mu", "process", "key_noise", "query_noise", "nu", "beta"}, channels);
}

bool is_scan(const Variant& variant) { return variant.has("afa") && variant.word("form") == "recursive"; }

namespace {

/// Rotates q, k and v into the frame that turns with the system. Returns the queries' own rotations.
Tensor enter_rotating_frame(AttentionCall& call) {
  const bool recursive = is_scan(call.variant);
  require(!recursive || (call.options.causal && call.options.window == 0 && !call.masking.mask),
          "{} folds every earlier token into one state, so it cannot take a mask or a window, or be "
          "bidirectional; use another form",
          call.variant.name());

  // Only the isotropic form runs on a GPU's tensor cores. All else computes in the wide type, so nothing is
  // rounded on the way there.
  const bool may_round = call.q.device() == Device::cuda || call.options.plain;
  if (call.variant.word("form") != "isotropic" || !may_round) {
    for (Tensor* x : {&call.q, &call.k, &call.v}) *x = cast(*x, wide(x->dtype()));
  }

  // Each query head has its own speeds, so heads that share keys no longer do once these are rotated.
  const Tensor rotations = rotation_table(call, call.by_head("omega"), call.width);
  Tensor own_rotations = call.at_queries(rotations);
  call.v = rotate(repeat_heads(call.v, call.heads()), rotations, -1);
  if (!recursive) {
    call.q = rotate(call.q, own_rotations, -1);
    call.k = call.with_cached("k", rotate(repeat_heads(call.k, call.heads()), rotations, -1));
  }
  return own_rotations;
}

Tensor estimate_state(AttentionCall& call) {
  if (!is_scan(call.variant) || call.options.plain) {  // the scan keeps its own state instead
    call.v = call.with_cached("v", call.v);
    call.time = call.with_cached("time", call.time);
  }
  return call.options.plain ? reference_estimate(call) : fused_estimate(call);
}

}  // namespace

Tensor adaptive_filter_masses(AttentionCall& call) {
  enter_rotating_frame(call);
  const Tensor ones = Tensor::full(call.v.shape(), 1, call.v.dtype(), call.v.device());
  if (!is_scan(call.variant)) {
    call.v = ones;
    return mean(estimate_state(call), 3);  // over the channels, where each has weights of its own
  }
  // The scan's weights depend on the values. So these stay, beside a constant too faint to surprise it.
  constexpr double faint = 0x1p-40;
  call.v = concatenate({call.v, faint * slice(ones, 3, 0, 1)}, 3);
  return slice(estimate_state(call), 3, call.width, 1) / faint;
}

Tensor adaptive_filter_attention(AttentionCall& call) {
  const std::string form = call.variant.word("form"), output = call.variant.word("output");
  const DType real = wide(call.q.dtype());
  const Tensor values = call.v;
  const Tensor own_rotations = enter_rotating_frame(call);
  Tensor y = estimate_state(call);
  if (form == "radial") y = geodesic_step(y, cast(call.at_queries(call.v), y.dtype()));
  const auto has_after = [](const Part* part) { return static_cast<bool>(part->after); };
  // If a further step follows, y is rounded only at the end.
  const bool goes_on = output != "estimate" || std::any_of(call.parts.begin(), call.parts.end(), has_after);
  y = rotate(as_rows(y, goes_on ? real : call.v.dtype()), own_rotations);
  if (output == "estimate") return y;
  const Tensor own = repeat_heads(cast(call.at_queries(values), real), call.heads());
  return output == "predict" ? predict_next(call, y, own) : y - own;
}

}  // namespace tacet::internal
