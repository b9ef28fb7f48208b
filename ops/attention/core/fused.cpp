#include "ops/attention/core/fused.h"

#include "kernels/math/rows/warm.h"
#include "ops/attention/base.h"
#include "ops/checks.h"
#include "ops/dropout_mask.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// One run of the forward kernel, with all that its backward needs.
class FusedRun {
 public:
  FusedRun(const AttentionCall& call, const RuleInputs& rule)
      : q_(call.q),
        k_(call.k),
        v_(call.v),
        k_rest_(call.k_rest),
        mask_(call.mask),
        time_(call.time),
        rule_(rule),
        options_(call.options),
        y_(empty_heads(q_.shape().with(3, v_.size(3)), v_)),
        saved_(for_each_row(q_, 3)) {
    if (y_.dtype() == DType::bf16 && would_record(inputs())) y_rest_ = empty_heads(y_.shape(), v_);
    backend(q_.device()).attend(arguments(), scratch_on(q_.device()));
  }

  const Tensor& y() const { return y_; }
  Tensor marks() const { return slice(saved_, 3, 2, 1); }
  std::vector<Tensor> inputs() const {
    return {q_, k_, v_, rule_.shift, rule_.query_value, rule_.key_value, rule_.head_values, rule_.threshold};
  }

  /// The kernel gives every row its own gradient of the small inputs; those that were broadcast are then
  /// summed.
  Gradients operator()(const Tensor& upstream) const {
    const Tensor dy = as_rows(upstream, q_.dtype());
    const Tensor dq = gradient_like(q_), dk = gradient_like(k_), dv = gradient_like(v_);
    const auto wanted = [&](const Tensor& input, const Tensor& owner) {
      return is_tracked(input) ? for_each_row(owner, input.size(-1)) : Tensor();
    };
    const Tensor d_shift = is_tracked(rule_.threshold) ? for_each_row(q_, 1) : wanted(rule_.shift, q_);
    const Tensor d_query = wanted(rule_.query_value, q_);
    const Tensor d_key = wanted(rule_.key_value, k_), d_head = wanted(rule_.head_values, q_);
    backend(q_.device())
        .attend_backward(
            arguments(),
            {rows(dy), rows(dq), rows(dk), rows(dv), rows(d_shift), rows(d_query), rows(d_key), rows(d_head)},
            scratch_on(q_.device()));
    const auto summed = [](const Tensor& each, const Tensor& input) {
      return is_tracked(input) ? sum_to(each, input.shape()) : Tensor();
    };
    return {dq,
            dk,
            dv,
            summed(d_shift, rule_.shift),
            summed(d_query, rule_.query_value),
            summed(d_key, rule_.key_value),
            summed(d_head, rule_.head_values),
            is_tracked(rule_.threshold)
                ? gradient_from_parts(rule_.threshold, sum(d_shift, 2), 1 / rule_.settings.scale)
                : Tensor()};
  }

 private:
  /// [B, H, T of `owner`, count]
  Tensor for_each_row(const Tensor& owner, Index count) const {
    return Tensor::empty({q_.size(0), q_.size(1), owner.size(2), count}, wide(q_.dtype()), q_.device());
  }

  kernels::Attention arguments() const {
    return {.base = rule_.base,
            .settings = rule_.settings,
            .dtype = q_.dtype(),
            .batch = q_.size(0),
            .heads = q_.size(1),
            .key_heads = k_.size(1),
            .queries = q_.size(2),
            .keys = k_.size(2),
            .width = q_.size(3),
            .value_width = v_.size(3),
            .causal = options_.causal,
            .window = options_.window,
            .q = rows(q_),
            .k = rows(k_),
            .v = rows(v_),
            .y = rows(y_),
            .saved = rows(saved_),
            .y_rest = rows(y_rest_),
            .k_rest = rows(k_rest_),
            .mask = rows(mask_),
            .threshold = rows(rule_.threshold ? reshape(detach(rule_.threshold), {-1, 1, 1}) : Tensor()),
            .shift = rows(rule_.shift),
            .query_value = rows(rule_.query_value),
            .key_value = rows(rule_.key_value),
            .head_values = rows(rule_.head_values),
            .time = rows(time_),
            .dropout = dropout_mask(options_.dropout, q_)};
  }

  Tensor q_, k_, v_, k_rest_, mask_, time_;
  RuleInputs rule_;
  AttentionOptions options_;
  Tensor y_, y_rest_, saved_;
};

/// The mean of each row's products, [B, H, Tq, 1]; see kernels/math/rules/mean_score.h.
Tensor mean_products(AttentionCall call) {
  call.v = Tensor::full(call.k.shape().with(3, 1), 1, call.k.dtype(), call.k.device());
  call.options.dropout = {};
  const FusedRun run(call, {.base = kernels::mean_score_rule, .key_value = call.presence});
  return record(run.marks(), run.inputs(), run);
}

/// p at a step of `warm` that only the device knows.
Tensor warm_power(const AttentionCall& call) {
  const Tensor power = Tensor::empty({1}, wide(call.q.dtype()), call.q.device());
  launch_rows(power, kernels::WarmPower{rows(call.options.warm_step), rows(power), call.variant.number("p"),
                                        call.variant.number("warm")});
  return power;
}

}  // namespace

Tensor run_rule(const AttentionCall& call, const RuleInputs& rule) {
  const FusedRun run(call, rule);
  return record(run.y(), run.inputs(), run);
}

Tensor fused_attention(const AttentionCall& call) {
  const ChosenBase base = choose_base(call);
  // Where τ has no effect, its computed gradient would be rounding noise, which Adam scales up to full steps.
  if (base.ignores_shift) return run_rule(call, {base.place, base.settings});
  RuleInputs rule{
      .base = base.place, .settings = base.settings, .key_value = call.presence, .head_values = base.learned};
  if (call.variant.has("tau")) rule.threshold = call.learned.at("tau");
  if (call.variant.has("c")) rule.shift = mean_products(call);
  if (call.options.warm_step) {
    // p is its option plus the head's value. An option of 0 picks the rule for any p, and leaves all of p to
    // the device. No gradient is asked for.
    rule.settings.option[0] = 0;
    rule.head_values = warm_power(call);
  }
  return run_rule(call, rule);
}

}  // namespace tacet::internal
