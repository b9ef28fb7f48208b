// `sm`, `sm1` and `sink`: softmax, with room for a sink, which is a key that has a score and no value.
#pragma once

#include "kernels/math/rule_table.h"
#include "ops/attention/core/part.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace tacet::internal::softmax_bases {

/// A score for the sink. `hidden_score` stands for no sink.
inline void choose_softmax(const AttentionCall& call, RuleInputs& rule, double sink) {
  using kernels::rule_index, kernels::Softmax;
  rule.index = call.presence ? rule_index<Softmax<float, true>> : rule_index<Softmax<float, false>>;
  rule.settings.option[kernels::has_sink] = sink > kernels::hidden_score ? 1 : 0;
  rule.settings.option[kernels::sink_score] = sink;
  rule.ignores_shift = sink == kernels::hidden_score;
}

inline Tensor softmax_with_sink(const Tensor& scores, const Tensor& seen, const Operand& sink) {
  const Tensor s = where(seen > 0, scores, kernels::hidden_score);
  const Tensor row_max = detach(maximum(amax(s, -1), sink));
  const Tensor summand = seen * exp(s - row_max);
  return summand / (sum(summand, -1) + exp(sink - row_max));
}

/// Under `o` a row may have no present key, so OAttention adds 1e-8 to the denominator.
inline double sink_of_sm(const AttentionCall& call) {
  return call.presence ? std::log(1e-8) : kernels::hidden_score;
}

inline Base describe_sm() {
  Base base = dot_product_base("sm", "softmax");
  base.takes_presence = true;
  base.on_rule = [](const AttentionCall& call, RuleInputs& rule) {
    choose_softmax(call, rule, sink_of_sm(call));
  };
  base.reference = [](const AttentionCall& call, const Tensor& scores, const Tensor& seen) {
    return softmax_with_sink(scores, seen, sink_of_sm(call));
  };
  return base;
}

inline Base describe_sm1() {
  Base base = dot_product_base("sm1", "softmax with 1 added to its denominator");
  base.takes_presence = true;
  base.on_rule = [](const AttentionCall& call, RuleInputs& rule) { choose_softmax(call, rule, 0); };
  base.reference = [](const AttentionCall&, const Tensor& scores, const Tensor& seen) {
    return softmax_with_sink(scores, seen, 0);
  };
  return base;
}

inline Base describe_sink() {
  Base base = dot_product_base("sink", "softmax with a learned sink");
  base.takes_presence = true;
  base.options.push_back(per_option());
  base.learned = [](const Variant& variant, const HeadSizes& sizes) {
    return std::vector{LearnedTensor{.name = "sink", .shape = per_layer_or_head(variant, sizes)}};
  };
  base.on_rule = [](const AttentionCall& call, RuleInputs& rule) {
    choose_softmax(call, rule, 0);
    rule.head_values = call.by_head("sink");
  };
  base.reference = [](const AttentionCall& call, const Tensor& scores, const Tensor& seen) {
    return softmax_with_sink(scores, seen, call.by_head("sink"));
  };
  return base;
}

}  // namespace tacet::internal::softmax_bases
