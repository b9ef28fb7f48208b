#include "ops/attention/core/fused.h"

#include "kernels/math/rule_table.h"
#include "ops/attention/core/part.h"
#include "ops/checks.h"
#include "ops/dropout_mask.h"
#include "ops/elementwise.h"
#include "ops/formula/weights/programs.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// The rule's kernels with products in f16, if it has such and they compile; else those that it came with.
const kernels::CompiledRule* preferring_f16(const AttentionCall& call, const RuleInputs& rule) {
  const Index width = std::max(call.q.size(3), call.v.size(3));
  bool suits = false;
  kernels::with_rule<float>(rule.index,
                            [&]<class Rule>(kernels::Tag<Rule>) { suits = kernels::suits_f16<Rule>; });
  if (!suits || call.q.dtype() != DType::f32 || width > kernels::widest_tensor_cores) return rule.compiled;
  kernels::RuleRequest request{.index = rule.index, .width = width, .in_f16 = true};
  if (rule.compiled != nullptr) request.printed = rule.compiled->request.printed;
  const kernels::CompiledRule* in_f16 = backend(call.q.device()).compile_rule(request);
  if (in_f16 == nullptr) return rule.compiled;
  if (in_f16->failure.empty()) return in_f16;
  f16_failure() = in_f16->failure;
  return rule.compiled;
}

/// One run of the forward kernel, with all that its backward needs.
class FusedRun {
 public:
  FusedRun(const AttentionCall& call, const RuleInputs& rule)
      : q_(call.q),
        k_(call.k),
        v_(call.v),
        k_rest_(call.k_rest),
        time_(call.time),
        masking_(call.masking),
        bias_gain_(1 / call.scale()),
        rule_(rule),
        options_(call.options),
        y_(empty_heads(q_.shape().with(3, v_.size(3)), v_)),
        saved_(for_each_row(q_, kernels::stored_numbers)) {
    if (y_.dtype() == DType::bf16 && would_record(inputs())) y_rest_ = empty_heads(y_.shape(), v_);
    if (options_.f16_products) rule_.compiled = preferring_f16(call, rule);
    backend(q_.device()).attend(arguments(), scratch_on(q_.device()));
  }

  const Tensor& y() const { return y_; }
  Tensor findings() const { return slice(saved_, 3, kernels::stored_finding, 1); }
  std::vector<Tensor> inputs() const {
    return {q_,
            k_,
            v_,
            rule_.shift,
            rule_.query_value,
            rule_.key_value,
            rule_.head_values,
            rule_.threshold,
            masking_.score_bias,
            rule_.lag_values};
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
    const Tensor d_biased = is_tracked(masking_.score_bias) ? for_each_row(q_, k_.size(2)) : Tensor();
    if (d_biased) d_biased.fill(0);
    const Tensor d_lag =
        is_tracked(rule_.lag_values) ? for_each_row(rule_.lag_values, rule_.lag_values.size(3)) : Tensor();
    kernels::Attention call = arguments();
    if (rule_.programs) call.program = &rule_.programs->backward;
    backend(q_.device())
        .attend_backward(call,
                         {.dy = rows(dy),
                          .dq = rows(dq),
                          .dk = rows(dk),
                          .dv = rows(dv),
                          .d_shift = rows(d_shift),
                          .d_query_value = rows(d_query),
                          .d_key_value = rows(d_key),
                          .d_head_values = rows(d_head),
                          .d_lag_values = rows(d_lag),
                          .d_biased = rows(d_biased)},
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
                : Tensor(),
            d_biased ? summed(d_biased, masking_.score_bias) * bias_gain_ : Tensor(),
            summed(d_lag, rule_.lag_values)};
  }

 private:
  /// [B, H, T of `owner`, count]
  Tensor for_each_row(const Tensor& owner, Index count) const {
    return Tensor::empty({q_.size(0), q_.size(1), owner.size(2), count}, wide(q_.dtype()), q_.device());
  }

  kernels::Attention arguments() const {
    return {.rule = rule_.index,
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
            .mask = rows(masking_.mask),
            .documents = rows(masking_.documents),
            .score_bias = rows(masking_.score_bias),
            .bias_gain = bias_gain_,
            .threshold = rows(rule_.threshold ? reshape(detach(rule_.threshold), {-1, 1, 1}) : Tensor()),
            .shift = rows(rule_.shift),
            .query_value = rows(rule_.query_value),
            .key_value = rows(rule_.key_value),
            .head_values = rows(rule_.head_values),
            .time = rows(time_),
            .dropout = dropout_mask(options_.dropout, q_),
            .program = rule_.programs ? &rule_.programs->forward : nullptr,
            .lag_values = rows(rule_.lag_values),
            .compiled = rule_.compiled};
  }

  Tensor q_, k_, v_, k_rest_, time_;
  Masking masking_;
  double bias_gain_;
  RuleInputs rule_;
  AttentionOptions options_;
  Tensor y_, y_rest_, saved_;
};

}  // namespace

RuleInputs choose_rule(const AttentionCall& call) {
  RuleInputs rule{.settings = {.scale = call.scale()}, .key_value = call.presence};
  call.base.on_rule(call, rule);
  for (const Part* part : call.parts) {
    if (part->on_rule) part->on_rule(call, rule);
  }
  return rule;
}

std::string& f16_failure() {
  thread_local std::string reason;
  return reason;
}

Tensor run_rule(const AttentionCall& call, const RuleInputs& rule) {
  const FusedRun run(call, rule);
  return record(run.y(), run.inputs(), run);
}

Tensor run_search(const AttentionCall& call, const RuleInputs& rule) {
  const FusedRun run(call, rule);
  return record(run.findings(), run.inputs(), run);
}

}  // namespace tacet::internal
