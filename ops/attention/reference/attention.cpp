#include "ops/attention/reference/attention.h"

#include "kernels/attention.h"
#include "ops/attention/core/part.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {

namespace {

/// The gradient passes the floor, which only stands in for lower numbers.
Tensor with_bias(const Tensor& scores, const Tensor& bias) {
  if (!bias) return scores;
  const Tensor floored = maximum(detach(bias), kernels::lowest_bias);
  return scores + record(floored, {bias}, [](const Tensor& upstream) { return Gradients{upstream}; });
}

}  // namespace

Tensor seen_keys(const AttentionCall& call) {
  const kernels::Visibility<Index> visibility = call.visibility();
  const auto places = [&](Index count) {
    return Tensor::arange(0, count, wide(call.q.dtype()), call.q.device());
  };
  const Tensor ahead = places(visibility.columns) -
                       reshape(places(visibility.rows), {1, 1, visibility.rows, 1});  // key − query
  Tensor seen =
      (ahead > static_cast<double>(visibility.low - 1)) * (ahead < static_cast<double>(visibility.high));
  if (call.masking.mask) seen = where(call.masking.mask, seen, 0);
  if (call.masking.documents) {
    const Tensor start = slice(call.masking.documents, 3, 0, 1);
    seen = seen * equal(call.at_queries(start), transpose(start));
  }
  return call.presence ? seen * transpose(call.presence) : seen;
}

Tensor reference_scores(const AttentionCall& call) {
  const Tensor k = repeat_heads(call.k, call.heads());
  const Tensor products = cast(matmul(call.q, transpose(k)), wide(k.dtype()));
  Tensor scores = call.edited(with_bias(products * call.scale(), call.masking.score_bias));
  for (const Part* part : call.parts) {
    if (part->on_scores) scores = part->on_scores(call, scores);
  }
  return scores;
}

Tensor reference_attention(const AttentionCall& call) {
  const Tensor v = repeat_heads(call.v, call.heads());
  const Tensor seen = seen_keys(call);
  const Tensor scores = reference_scores(call);
  const Tensor weights = call.base.reference(call, scores, seen);
  if (AttentionTrace* trace = call.options.trace) *trace = {seen, scores, weights};
  return matmul(cast(dropout(weights, call.options.dropout), v.dtype()), v);
}

}  // namespace tacet::internal
