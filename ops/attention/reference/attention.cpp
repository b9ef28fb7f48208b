#include "ops/attention/reference/attention.h"

#include "ops/attention/core/part.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {

Tensor seen_keys(const AttentionCall& call) {
  const kernels::Band<Index> band = call.band();
  const auto places = [&](Index count) {
    return Tensor::arange(0, count, wide(call.q.dtype()), call.q.device());
  };
  const Tensor ahead =
      places(band.columns) - reshape(places(band.rows), {1, 1, band.rows, 1});  // key − query
  Tensor seen = (ahead > static_cast<double>(band.low - 1)) * (ahead < static_cast<double>(band.high));
  if (call.mask) seen = where(call.mask, seen, 0);
  return call.presence ? seen * transpose(call.presence) : seen;
}

Tensor reference_attention(const AttentionCall& call) {
  const Tensor k = repeat_heads(call.k, call.heads());
  const Tensor v = repeat_heads(call.v, call.heads());
  const Tensor seen = seen_keys(call);
  Tensor scores = call.edited(cast(matmul(call.q, transpose(k)), wide(k.dtype())) * call.scale());
  for (const Part* part : call.parts) {
    if (part->on_scores) scores = part->on_scores(call, scores);
  }
  const Tensor weights = call.base.reference(call, scores, seen);
  if (AttentionTrace* trace = call.options.trace) *trace = {seen, scores, weights};
  return matmul(cast(dropout(weights, call.options.dropout), v.dtype()), v);
}

}  // namespace tacet::internal
