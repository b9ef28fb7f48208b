#include "ops/attention/core/call.h"

#include <algorithm>

#include "ops/attention/core/catalogue.h"
#include "ops/attention/core/time.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

void check_projections(const AttentionInputs& in) {
  const Tensor &q = in.q, &k = in.k, &v = in.v;
  require(q && k && v, "attend: needs q, k and v");
  require_data("attend", q);
  const auto is_sound = [](const Tensor& x) { return x.rank() == 4 && x.shape().with(0, 1).count() > 0; };
  require(is_sound(q) && is_sound(k) && is_sound(v),
          "attend: q {}, k {} and v {} must each be [B, heads, T, D], with no size 0 but B", q.shape(),
          k.shape(), v.shape());
  require(k.dtype() == q.dtype() && v.dtype() == q.dtype(),
          "attend: q, k and v must have one type, not {}, {} and {}", q.dtype(), k.dtype(), v.dtype());
  require_beside("attend", q, "k", k, {q.size(0), k.size(1), k.size(2), q.size(3)});
  require_beside("attend", q, "v", v, k.shape().with(3, v.size(3)));
  require(q.size(1) % k.size(1) == 0, "attend: the {} query heads must be a multiple of the {} key heads",
          q.size(1), k.size(1));
  require(k.size(2) <= kernels::most_keys, "attend: {} keys are more than the limit of 2^24", k.size(2));
}

void check_constraints(const Part& part, const AttentionInputs& in, const AttentionOptions& options) {
  const Index queries = in.q.size(2);
  const Index keys = in.k.size(2);
  require(!part.pairs_query_with_key || queries <= keys,
          "attend: {} pairs each query with its own key, but there are {} queries and {} keys", part.name,
          queries, keys);
  require(!part.vector_formula || queries == keys,
          "attend: {} is a vector formula, which works on each token's q, k and v, so it needs as many "
          "queries as keys, not {} and {}",
          part.name, queries, keys);
  require(!part.filters_queries || queries == keys,
          "attend: {} filters queries too, so it needs as many as keys, not {} and {}", part.name, queries,
          keys);
  require(!part.reads_presence || in.presence, "attend: {} needs `presence`, of shape [B, Tk]", part.name);
  require(!part.reads_future || options.cache == nullptr,
          "{} attention reads the future, so it cannot decode token by token", part.name);
  require(!part.reads_future || !in.segment, "attend: {} filters the whole window, so it cannot take segment",
          part.name);
}

void check_options(const AttentionInputs& in, const AttentionOptions& options) {
  require(options.window >= 0, "attend: the window must be 0 (none) or more, not {}", options.window);
  if (options.cache == nullptr) return;
  require(options.causal, "bidirectional attention reads the future, so it cannot decode token by token");
  require(in.q.size(2) == in.k.size(2) && !in.mask && !in.score_bias && !in.segment,
          "attend: decoding takes one key for each new query, and no mask, score_bias or segment");
}

/// A score feels only the difference of two rotations, but a vector formula may do anything with them.
bool may_see_absolute_angles(const Variant& variant) {
  const auto is_vector_formula = [](const Part* part) { return part->vector_formula != nullptr; };
  const auto rotates = [&](const Part* part) {
    return part->rotates && (is_vector_formula(part) || is_vector_formula(&base_of(variant)));
  };
  return std::ranges::any_of(parts_of(variant), rotates);
}

}  // namespace

AttentionCall::AttentionCall(const Variant& variant, const AttentionInputs& inputs,
                             const AttentionOptions& options)
    : q(inputs.q),
      k(inputs.k),
      v(inputs.v),
      learned(inputs.learned),
      presence(inputs.presence),
      variant(variant),
      options(options),
      base(base_of(variant)),
      width(0) {
  check_projections(inputs);
  for (const Part* part : parts_of(variant)) {
    check_constraints(*part, inputs, options);
    if (part != &base) (part->wraps ? wrappers : parts).push_back(part);
  }
  check_options(inputs, options);
  const Index batch = q.size(0);
  const Index keys = k.size(2);
  const DType real = wide(q.dtype());
  width = q.size(3);
  this->options.plain = options.plain || options.trace != nullptr;
  if (!part_that(&Part::reads_presence, variant)) presence = {};
  require_beside("attend", q, "presence", presence, {batch, keys});
  const bool is_time_on_cpu = inputs.time && inputs.time.device() == Device::cpu;
  require_beside("attend", is_time_on_cpu ? inputs.time : q, "time", inputs.time, {batch, keys});
  const std::map<std::string, LearnedTensor> declared = learned_tensors(variant, sizes());
  for (const auto& [name, tensor] : declared) {
    const Shape shape = tensor.shape_in_call(batch, keys);
    require(learned.contains(name) && learned.at(name),
            "attend: {} needs `{}`, of shape {}; pass it, or use a layer, which owns the learned tensors "
            "(tacet.Attention in Python, LearnedAttention in C++)",
            variant.name(), name, shape);
    require_beside("attend", q, name.c_str(), learned.at(name), shape);
  }
  if (is_empty()) return;

  masking = Masking(variant, inputs);
  if (presence) {
    presence = masking.with_harmless_idle_tokens(reshape(cast(presence, real), {batch, 1, keys, 1}));
    if (!options.absent_tokens_are_finite) masking.count_absent_as_idle(presence);
  }
  for (const auto& [name, tensor] : declared) {
    learned[name] = as_rows(learned.at(name), real);
    if (!tensor.is_by_token()) continue;
    learned[name] = masking.with_harmless_idle_tokens(learned[name].rank() == 3 ? unsqueeze(learned[name], 3)
                                                                                : learned[name]);
  }
  if (inputs.time) {
    time = relative_time(inputs.time, *this);
  } else if (inputs.segment && may_see_absolute_angles(variant)) {  // so they restart with each document
    time =
        relative_time(broadcast_to(Tensor::arange(0, keys, real, q.device()), {batch, keys}).copy(), *this);
  }
  set_projections(inputs.q, inputs.k, inputs.v);
}

void AttentionCall::set_projections(const Tensor& queries, const Tensor& keys, const Tensor& values) {
  k = masking.with_harmless_idle_tokens(keys);
  v = masking.with_harmless_idle_tokens(values);
  q = queries.size(2) <= keys.size(2) ? masking.with_harmless_idle_tokens(queries) : queries;
  width = q.size(3);
  pack_rows();
  if (wrappers.empty() && (options.trace != nullptr || part_that(&Part::reads_own_value, variant)))
    own = repeat_heads(at_queries(v), heads());
}

void AttentionCall::pack_rows() {
  for (Tensor* x : {&q, &k, &v}) *x = as_rows(*x, x->dtype());
}

void AttentionCall::widen() {
  for (Tensor* x : {&q, &k, &v, &own}) *x = cast(*x, wide(q.dtype()));
}

Tensor AttentionCall::by_head(const std::string& name) const {
  const Tensor& values = learned.at(name);
  return reshape(values, {values.size(0), 1, -1});
}

Tensor AttentionCall::at_queries(const Tensor& x) const {
  return slice(x, -2, x.size(-2) - queries(), queries());
}

double AttentionCall::scale() const { return variant.number("gain") / std::sqrt(static_cast<double>(width)); }

kernels::Visibility<Index> AttentionCall::visibility() const {
  return kernels::visibility_of(queries(), k.size(2), options.causal, options.window);
}

Tensor AttentionCall::edited(const Tensor& scores) const {
  return options.trace != nullptr && options.trace->edit ? options.trace->edit(scores) : scores;
}

Tensor AttentionCall::with_cached(const std::string& name, const Tensor& x) const {
  return options.cache != nullptr && x ? options.cache->extend(name, x) : x;
}

Tensor AttentionCall::with_recent(const std::string& name, const Tensor& x, Index count) const {
  if (options.cache == nullptr) return x;
  Tensor& recent = options.cache->state(name);
  const Tensor all = recent ? concatenate({recent, x}, 2) : x;
  recent = last_rows(all, std::min(all.size(2), count)).copy();
  return all;
}

Tensor last_rows(const Tensor& x, Index count) { return slice(x, 2, x.size(2) - count, count); }

Tensor repeat_heads(const Tensor& x, Index heads) {
  if (x.size(1) == heads) return x;
  const Tensor grouped = unsqueeze(x, 2);
  return reshape(broadcast_to(grouped, grouped.shape().with(2, heads / x.size(1))), x.shape().with(1, heads));
}

}  // namespace tacet::internal
