#include "ops/formula/weights/attend.h"

#include <algorithm>

#include "engine/check.h"
#include "engine/context.h"
#include "ops/attention/core/catalogue.h"
#include "ops/attention/core/fused.h"
#include "ops/attention/reference/attention.h"
#include "ops/elementwise.h"
#include "ops/formula/blame.h"
#include "ops/formula/weights/exact_sums.h"
#include "ops/formula/weights/general_path.h"
#include "ops/formula/weights/on_tape.h"
#include "ops/formula/words.h"
#include "ops/view.h"

namespace tacet::internal::formula {
namespace {

Compiled& compiled_for(const AttentionCall& call) {
  return call.base.formula->compiled(call.variant, call.heads(), call.width, call.options.causal);
}

void check_ranks(const Formula& bound) {
  constexpr double highest_rank = 256;
  for (const Id id : bound.graph.needed_by({bound.result})) {
    const Node& node = bound.graph[id];
    if (node.op != Op::kth) continue;
    const double rank = bound.graph[node.operands[1]].number;
    if (!(rank >= 1 && rank <= highest_rank && rank == std::floor(rank)))
      bound.source.refuse(
          node.position,
          fmt::format("the rank of kth must be a whole number from 1 to {}, not {}", highest_rank, rank));
  }
}

/// The values of these nodes, each broadcast to `shape`, joined along `axis`. Undefined if there are none.
Tensor joined_values(OnTape& values, const std::vector<Id>& nodes, const Shape& shape, int axis) {
  std::vector<Tensor> parts;
  parts.reserve(nodes.size());
  for (const Id node : nodes) parts.push_back(broadcast_to(values[node], shape));
  if (parts.empty()) return {};
  return parts.size() == 1 ? contiguous(parts[0]) : concatenate(parts, axis);
}

void add_query_and_key_values(RuleInputs& rule, const AttentionCall& call, OnTape& values,
                              const std::vector<Id>& of_query, const std::vector<Id>& of_key) {
  const Shape by_query = call.q.shape().with(3, 1);
  rule.query_value = joined_values(values, of_query, by_query, 3);
  if (const Tensor by_key = joined_values(values, of_key, by_query.with(2, 1).with(3, call.k.size(2)), 2))
    rule.key_value = contiguous(transpose(by_key));
}

Tensor attend_by_printed_rule(const AttentionCall& call, const OnePass& parts,
                              const kernels::CompiledRule& kernels) {
  OnTape values(parts.formula, call);
  RuleInputs rule = choose_rule(call);
  rule.compiled = &kernels;
  rule.head_values = joined_values(values, parts.head_values, {1, call.heads(), 1, 1}, 3);
  add_query_and_key_values(rule, call, values, parts.query_values, parts.key_values);
  const Tensor y = run_rule(call, rule);
  const Node& outer = parts.formula.graph[parts.outer];
  if (outer.op == Op::number && outer.number == 1) return y;
  return y * where(values.counts(), values[parts.outer], 0);
}

}  // namespace

Compiled& Definition::compiled(const Variant& variant, Index heads, Index width, bool causal) const {
  constexpr std::size_t most_kept = 64;  // a schedule may give an option a new value at every step
  std::map<int, double> values = constants_of(formula, variant, heads, width);
  values[is_causal] = causal ? 1 : 0;
  if (compiled_.contains(values)) return compiled_.at(values);
  if (compiled_.size() == most_kept) compiled_.clear();
  const Formula bound = formula.with_numbers(values);
  check_ranks(bound);
  return compiled_.emplace(values, Compiled{with_exact_sums(bound)}).first->second;
}

const kernels::CompiledRule* Definition::compiled_rule(const OnePass& parts, DType dtype, Index width) const {
  if (!parts.obstacle.empty() || !rule_failure.empty()) return nullptr;
  const kernels::CompiledRule* rule =
      backend(Device::cuda).compile_rule({.printed = parts.printed, .dtype = dtype, .width = width});
  if (rule != nullptr) rule_failure = rule->failure;
  return rule_failure.empty() ? rule : nullptr;
}

bool changes_dot(const Variant& variant, bool has_score_bias) {
  const auto shifts = [](const Part* part) { return static_cast<bool>(part->on_scores); };
  return base_of(variant).formula->formula.reads(product) &&
         (has_score_bias || std::ranges::any_of(parts_of(variant), shifts));
}

RuleInputs interpreted_rule(const AttentionCall& call) {
  Compiled& compiled = compiled_for(call);
  RuleInputs rule = choose_rule(call);
  const Scoring scoring{call.scale(), static_cast<bool>(call.masking.score_bias),
                        rule.shift || rule.threshold};
  std::shared_ptr<const Programs>& programs = compiled.programs[scoring];
  if (!programs) programs = std::make_shared<Programs>(compiled.formula, scoring);
  rule.programs = programs;

  OnTape values(compiled.formula, call);
  add_query_and_key_values(rule, call, values, programs->query_values, programs->key_values);
  const Index lags = kernels::formula::lag_entries(call.queries(), call.k.size(2));
  rule.lag_values = joined_values(values, programs->lag_values, {1, call.heads(), 1, lags}, 2);
  return rule;
}

Tensor attend_by_formula(AttentionCall& call) {
  const Compiled& compiled = compiled_for(call);
  call.k = call.with_cached("k", call.k);
  call.v = call.with_cached("v", call.v);
  for (const Declaration& declared : compiled.formula.declarations) {
    if (declared.kind == Declaration::token)
      call.learned[declared.name] = call.with_cached("token " + declared.name, call.learned[declared.name]);
  }
  Blame::examine(compiled.formula, call);
  if (call.options.plain) return reference_attention(call);
  if (call.q.device() == Device::cpu) return run_rule(call, interpreted_rule(call));

  if (!changes_dot(call.variant, static_cast<bool>(call.masking.score_bias))) {
    const Index width = std::max(call.q.size(3), call.v.size(3));
    if (const kernels::CompiledRule* rule =
            call.base.formula->compiled_rule(compiled.one_pass, call.q.dtype(), width))
      return attend_by_printed_rule(call, compiled.one_pass, *rule);
  }
  return attend_in_chunks(call, interpreted_rule(call));
}

Tensor reference_weights(const AttentionCall& call, const Tensor& scores, const Tensor& seen) {
  return OnTape(compiled_for(call).formula, call, scores, seen).weights();
}

}  // namespace tacet::internal::formula
