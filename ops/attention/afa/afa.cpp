// The stages that all forms of AFA share: the rotating frame before the estimate, and the output after it.
#include "ops/attention/afa/afa.h"

#include "kernels/attention.h"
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
  return run_rule(call, {kernels::adaptive_filter_rule,
                         robust_weight(call),
                         {},
                         dot(call.q, call.q),
                         dot(call.k, call.k),
                         filter_head_values(call, 1)});
}

Tensor fused_estimate(const AttentionCall& call) {
  const std::string form = call.variant.word("form");
  if (form == "tensor") return tensor_estimate(call);
  if (form == "radial") return radial_means(call);
  return form == "recursive" ? recursive_estimate(call) : isotropic_estimate(call);
}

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
  return turn(cast(own + call.by_head("mix") * (estimate - own), own.dtype()), advance);
}

}  // namespace

kernels::Settings robust_weight(const AttentionCall& call) {
  const std::string weight = call.variant.word("weight");
  const double kappa = call.variant.number("kappa");
  if (weight != "student") return {.option = {0, 0, weight == "gauss" ? 1.0 : 0.0}};
  return {.option = {kappa > 0 ? kappa : 1, kappa > 0 ? 0 : 2 / static_cast<double>(call.width), 0}};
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

Tensor length_of(const Tensor& x) { return sqrt(dot(x, x) + 1e-12); }

Tensor adaptive_filter_attention(AttentionCall& call) {
  const std::string form = call.variant.word("form"), output = call.variant.word("output");
  const bool recursive = form == "recursive";
  require(!recursive || (call.options.causal && call.options.window == 0 && !call.mask),
          "{} folds every earlier token into one state, so it cannot take a mask or a window, or be "
          "bidirectional; use another form",
          call.variant.name());

  // Only the isotropic form runs on the tensor cores. The others compute in the wide type, so nothing is
  // rounded on the way there.
  const DType real = wide(call.q.dtype());
  if (form != "isotropic") {
    for (Tensor* x : {&call.q, &call.k, &call.v}) *x = cast(*x, real);
  }

  // Each query head has its own speeds, so heads that share keys no longer do once these are turned.
  const Tensor turns = turn_table(call, call.by_head("omega"), call.width),
               own_turns = call.at_queries(turns);
  const Tensor values = repeat_heads(call.v, call.heads());
  call.v = turn(values, turns, -1);
  if (!recursive) {
    call.q = turn(call.q, own_turns, -1);
    call.k = call.with_history("k", turn(repeat_heads(call.k, call.heads()), turns, -1));
  }
  if (!recursive || call.options.plain) {  // the scan keeps its own state instead
    call.v = call.with_history("v", call.v);
    call.time = call.with_history("time", call.time);
  }

  Tensor y = call.options.plain ? plain_estimate(call) : fused_estimate(call);
  if (form == "radial") y = geodesic_step(y, cast(call.at_queries(call.v), y.dtype()));
  const bool goes_on =
      output != "estimate" || call.variant.has("xsa");  // and is then rounded only at the end
  y = turn(as_rows(y, goes_on ? real : values.dtype()), own_turns);
  if (output == "estimate") return y;
  const Tensor own = cast(call.at_queries(values), real);
  return output == "predict" ? predict_next(call, y, own) : y - own;
}

}  // namespace tacet::internal
