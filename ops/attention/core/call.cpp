#include "ops/attention/core/call.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

void check_projections(const AttentionInputs& in) {
  const Tensor &q = in.q, &k = in.k, &v = in.v;
  require(q && k && v, "attend: needs q, k and v");
  require_data("attend", q);
  require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4 && q.count() > 0 && k.count() > 0 && v.count() > 0,
          "attend: q {}, k {} and v {} must each be [B, heads, T, D], with no size 0", q.shape(), k.shape(),
          v.shape());
  require(k.dtype() == q.dtype() && v.dtype() == q.dtype(),
          "attend: q, k and v must have one type, not {}, {} and {}", q.dtype(), k.dtype(), v.dtype());
  require_beside("attend", q, "k", k, {q.size(0), k.size(1), k.size(2), q.size(3)});
  require_beside("attend", q, "v", v, k.shape().with(3, v.size(3)));
  require(q.size(1) % k.size(1) == 0, "attend: the {} query heads must be a multiple of the {} key heads",
          q.size(1), k.size(1));
  require(k.size(2) <= kernels::most_keys, "attend: {} keys are more than the limit of 2^24", k.size(2));
}

void check_needs_of_parts(const Variant& variant, const AttentionInputs& in,
                          const AttentionOptions& options) {
  const Index queries = in.q.size(2), keys = in.k.size(2);
  for (const char* word : {"rope", "xsa", "o", "afa"}) {
    require(!variant.has(word) || queries <= keys,
            "attend: {} pairs each query with its own key, but there are {} queries and {} keys", word,
            queries, keys);
  }
  for (const char* word : {"morlet", "fourier"}) {
    require(!variant.has(word) || queries == keys,
            "attend: {} filters queries too, so it needs as many as keys, not {} and {}", word, queries,
            keys);
  }
  for (const char* word : {"rope", "afa"}) {
    require(!variant.has(word) || in.q.size(3) % 2 == 0,
            "attend: {} turns pairs of numbers, so the head width must be even, not {}", word, in.q.size(3));
  }
  require(!variant.has("afa") || in.v.size(3) == in.q.size(3),
          "attend: afa needs values as wide as keys, not {} and {}", in.v.size(3), in.q.size(3));
  require(!variant.has("o") || in.presence, "attend: {} needs `presence`, of shape [B, Tk]", variant.name());
  require(options.window >= 0, "attend: the window must be 0 (none) or more, not {}", options.window);
  if (options.history == nullptr) return;
  require(options.causal && !variant.has("fourier"),
          "{} attention reads the future, so it cannot decode token by token",
          options.causal ? "fourier" : "bidirectional");
  require(queries == keys && !in.mask, "attend: decoding takes one key for each new query, and no mask");
}

}  // namespace

AttentionCall::AttentionCall(const Variant& variant, const AttentionInputs& inputs,
                             const AttentionOptions& options)
    : AttentionInputs(inputs), variant(variant), options(options), width(0) {
  check_projections(inputs);
  check_needs_of_parts(variant, inputs, options);
  const Index batch = q.size(0), keys = k.size(2);
  const DType real = wide(q.dtype());
  width = q.size(3);
  this->options.plain = options.plain || options.trace != nullptr;
  this->options.window = std::min(options.window, 2 * kernels::most_keys + queries());
  for (Tensor* x : {&q, &k, &v}) *x = as_rows(*x, x->dtype());
  for (const auto& [name, shape] : variant.learned(heads(), width)) {
    require(learned.contains(name) && learned.at(name), "attend: {} needs `{}`, of shape {}", variant.name(),
            name, shape);
    require_beside("attend", q, name.c_str(), learned.at(name), shape);
    learned[name] = as_rows(learned.at(name), real);
  }
  if (!variant.has("o")) presence = {};
  require_beside("attend", q, "presence", presence, {batch, keys});
  require_beside("attend", q, "time", time, {batch, keys});
  require_beside("attend", q, "mask", mask, {batch, queries(), keys});
  if (presence) presence = reshape(cast(presence, real), {batch, 1, keys, 1});
  if (time) time = reshape(cast(detach(time), real), {batch, 1, keys, 1});
  if (mask) mask = unsqueeze(as_rows(mask.dtype() == DType::u8 ? mask : 1 - equal(mask, 0), DType::u8), 1);
}

Tensor AttentionCall::by_head(const std::string& name) const {
  const Tensor& values = learned.at(name);
  return reshape(values, {values.size(0), 1, -1});
}

Tensor AttentionCall::at_queries(const Tensor& x) const {
  return slice(x, -2, x.size(-2) - queries(), queries());
}

Tensor AttentionCall::edited(const Tensor& scores) const {
  return options.trace != nullptr && options.trace->edit ? options.trace->edit(scores) : scores;
}

Tensor AttentionCall::with_history(const std::string& name, const Tensor& x) const {
  return options.history != nullptr && x ? options.history->extend(name, x) : x;
}

Tensor repeat_heads(const Tensor& x, Index heads) {
  if (x.size(1) == heads) return x;
  const Tensor grouped = unsqueeze(x, 2);
  return reshape(broadcast_to(grouped, grouped.shape().with(2, heads / x.size(1))), x.shape().with(1, heads));
}

}  // namespace tacet::internal
