#include "ops/attention/reference/attention.h"

#include "ops/attention/base.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// Scores [B, H, Tq, Tk] to weights: `c`, `tau`, and the base's formula.
Tensor plain_weights(const AttentionCall& call, Tensor scores, const Tensor& seen) {
  scores = call.edited(scores);
  if (call.variant.has("c")) scores = scores - sum(seen * scores, -1) / maximum(sum(seen, -1), 1e-12);
  if (call.variant.has("tau")) scores = scores - call.by_head("tau");
  const ChosenBase base = choose_base(call);
  const Tensor learned = base.learned ? base.learned : Tensor::zeros({1}, scores.dtype(), scores.device());
  Tensor weights = base.plain({scores, seen, learned, base.settings});
  if (AttentionTrace* trace = call.options.trace) *trace = {seen, scores, weights};
  return weights;
}

}  // namespace

Tensor seen_keys(const AttentionCall& call) {
  const Index queries = call.queries(), keys = call.k.size(2);
  const auto places = [&](Index first, Index count) {
    return Tensor::arange(first, count, wide(call.q.dtype()), call.q.device());
  };
  const Tensor lag = reshape(places(keys - queries, queries), {1, 1, queries, 1}) - places(0, keys);
  Tensor seen = lag > (call.options.causal ? -1 : -HUGE_VAL);
  if (call.options.window > 0) seen = seen * (abs(lag) < static_cast<double>(call.options.window));
  if (call.mask) seen = where(call.mask, seen, 0);
  return call.presence ? seen * transpose(call.presence) : seen;
}

Tensor plain_attention(const AttentionCall& call) {
  const Tensor k = repeat_heads(call.k, call.heads()), v = repeat_heads(call.v, call.heads());
  const Tensor scores =
      cast(matmul(call.q, transpose(k)), wide(k.dtype())) * choose_base(call).settings.scale;
  const Tensor weights = dropout(plain_weights(call, scores, seen_keys(call)), call.options.dropout);
  return matmul(cast(weights, v.dtype()), v);
}

}  // namespace tacet::internal
