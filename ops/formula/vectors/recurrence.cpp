#include "ops/formula/vectors/recurrence.h"

#include <algorithm>

#include "engine/check.h"
#include "ops/elementwise.h"
#include "ops/formula/blame.h"
#include "ops/formula/vectors/state_reads.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal::formula {
namespace {

/// [B, 1, T, 1]: 1 for the first token of a document.
Tensor first_tokens(const Tensor& documents, DType dtype) {
  const Tensor places = Tensor::arange(0, documents.size(2), dtype, documents.device());
  return equal(cast(slice(documents, 3, 0, 1), dtype), unsqueeze(places, 1));
}

}  // namespace

Recurrence::Recurrence(const AttentionCall& call, const VectorPlan& plan, Id read,
                       std::map<Id, Tensor> values)
    : call_(call), plan_(plan), read_(read), values_(std::move(values)) {
  const StateRead sizes = state_read(plan, read);
  const Index keys = sizes.key_width;
  const Index fades = std::max<Index>(sizes.fade_width, 1);  // a document's start needs one in any case
  inputs_ = {.q = as_steps([&](const StateStep&) { return values_.at(graph_[read].operands[0]); }, keys, 0),
             .k = as_steps([&](const StateStep& step) { return written(step.key); }, keys, 0),
             .z = as_steps([&](const StateStep& step) { return written(step.value); }, plan.widths[read], 0),
             .e = as_steps([&](const StateStep& step) { return written(step.correction); }, keys, 0),
             .fade = as_steps([&](const StateStep& step) { return fade_of(step); }, fades, 1)};
}

Tensor Recurrence::read(const std::string& name) const {
  KvCache* cache = call_.options.cache;
  DeltaRuleInputs inputs = inputs_;
  if (cache != nullptr) inputs.state = cache->state(name);
  const DeltaRuleResult result = call_.options.plain ? plain_delta_rule(inputs) : delta_rule(inputs);
  if (cache != nullptr) cache->state(name) = result.state;
  return after_last_steps(result.y);
}

// A read is linear in the values that were written. So if token j writes a 1 in channel j and nothing else,
// channel j of a read is that write's weight. A number that multiplies the value counts toward the weight.
std::vector<WriteWeights> Recurrence::weights(const std::vector<Tensor>& values) const {
  const NoRecording no_recording;
  const Index length = call_.queries();
  const Tensor places = Tensor::arange(0, length, inputs_.z.dtype(), inputs_.z.device());
  std::vector<WriteWeights> maps;
  for (const StateStep& write : steps_) {
    const auto is_zero = [](const Node& value) { return value.op == Op::number && value.number == 0; };
    if (write.key == no_node || is_zero(graph_[write.value])) continue;  // the second only erases
    const Tensor ones = equal(unsqueeze(places, 1), places) * factor_in(write.value, values);
    DeltaRuleInputs inputs = inputs_;
    inputs.z = as_steps([&](const StateStep& step) { return &step == &write ? ones : Tensor(); }, length, 0);
    maps.push_back({plan_.formula.source.name, graph_[read_].position.line, std::ssize(maps),
                    after_last_steps(delta_rule(inputs).y)});
  }
  return maps;
}

Tensor Recurrence::factor_in(Id value, const std::vector<Tensor>& values) const {
  const auto constant = [&](double number) {
    return Tensor::full({1, 1, 1, 1}, number, inputs_.z.dtype(), inputs_.z.device());
  };
  Tensor factor = constant(1);
  while (plan_.widths[value] > 1) {
    const Op op = graph_[value].op;
    auto [rest, by, none] = graph_[value].operands;
    if (op == Op::multiply && plan_.widths[rest] == 1) std::swap(rest, by);
    if (op == Op::negate) {
      factor = -factor;
    } else if ((op == Op::multiply || op == Op::divide) && plan_.widths[by] == 1) {
      const Tensor number = spread(values[by] ? values[by] : constant(graph_[by].number), 1);
      factor = op == Op::divide ? factor / number : factor * number;
    } else {
      break;
    }
    value = rest;
  }
  return factor;
}

Tensor Recurrence::fade_of(const StateStep& step) const {
  Tensor all;
  for (const Id fade : step.fades) {
    const Tensor next = checked_fade(graph_[fade]);
    all = all ? spread(all, all.size(3)) * spread(next, next.size(3)) : next;
  }
  const Tensor& padding = call_.masking.padding;
  if (all && padding) all = where(cast(padding, all.dtype()), 1, all);
  return &step == &steps_.front() ? within_documents(all) : all;
}

/// A GPU is not waited for. There a negative fade becomes NaN, and whoever meets that comes back under a
/// Blame.
Tensor Recurrence::checked_fade(const Node& fade) const {
  constexpr Op never_negative[] = {Op::exp, Op::sigmoid, Op::softplus, Op::relu, Op::abs};
  const Tensor& a = values_.at(fade.operands[1]);
  if (std::ranges::count(never_negative, graph_[fade.operands[1]].op) > 0) return a;
  if (a.device() != Device::cpu && !Blame::is_active()) return where(a < 0, NAN, a);
  const Tensor of_tokens = call_.masking.without_padding(spread(detach(a), a.size(3)));
  if (sum(of_tokens < 0).item() > 0)
    throw NegativeFade(plan_.formula.source.error_at(
        fade.position, fmt::format("a fade cannot be negative, but this one reaches {:.3g}; keep it at 0 or "
                                   "above, as sigmoid(g) and exp(-softplus(g)) do",
                                   std::ranges::min(of_tokens.values()))));
  return a;
}

/// A document starts with a fade of 0. Those that only a mask shows start at a real token, since padding
/// leaves the state as it is.
Tensor Recurrence::within_documents(const Tensor& fade) const {
  const Masking& masking = call_.masking;
  const DType dtype = wide(call_.q.dtype());
  Tensor kept = fade;
  const auto empty_at = [&](const Tensor& starts) { kept = kept ? where(starts, 0, kept) : 1 - starts; };
  if (masking.mask) empty_at(masking.without_padding(first_tokens(masking.documents_for_filters(), dtype)));
  if (masking.documents) empty_at(first_tokens(masking.documents, dtype));
  return kept;
}

Tensor Recurrence::as_steps(const std::function<Tensor(const StateStep&)>& of_step, Index width,
                            double absent) const {
  std::vector<Tensor> parts;
  parts.reserve(steps_.size());
  for (const StateStep& step : steps_) parts.push_back(of_step(step));
  if (std::ranges::none_of(parts, &Tensor::operator bool)) return {};
  for (Tensor& x : parts)
    x = spread(x ? x : Tensor::full({1, 1, 1, 1}, absent, wide(call_.q.dtype()), call_.q.device()), width);
  if (parts.size() == 1) return parts[0];
  return reshape(concatenate(parts, 3), {call_.q.size(0), call_.heads(), -1, width});
}

Tensor Recurrence::after_last_steps(const Tensor& y) const {
  const Tensor by_token = reshape(y, y.shape().with(2, call_.queries()).with(3, -1));
  return slice(by_token, 3, by_token.size(3) - y.size(3), y.size(3));
}

Tensor Recurrence::spread(const Tensor& x, Index width) const {
  const Tensor by_head = x.size(1) > 1 ? repeat_heads(x, call_.heads()) : x;
  return broadcast_to(by_head, call_.q.shape().with(3, width));
}

Tensor Recurrence::written(Id id) const {
  if (id == no_node) return {};
  return call_.masking.without_padding(spread(values_.at(id), plan_.widths[id]));
}

}  // namespace tacet::internal::formula
