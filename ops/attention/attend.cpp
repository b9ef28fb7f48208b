// The stages of attention, in order. Each is an op of its own, so the tape chains their gradients.
#include "ops/attention/attend.h"

#include "ops/attention/afa/afa.h"
#include "ops/attention/core/catalogue.h"
#include "ops/attention/core/fused.h"
#include "ops/attention/core/rotate.h"
#include "ops/attention/exclude_self.h"
#include "ops/attention/filters.h"
#include "ops/attention/reference/attention.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet {
namespace {

using internal::AttentionCall;

/// Every variant whose scores are dot products.
Tensor dot_product_attention(AttentionCall& call) {
  if (call.variant.has("rope")) {
    const Tensor turns = internal::turn_table(call, {}, call.k.size(3));
    call.q = internal::turn(call.q, call.at_queries(turns));
    call.k = internal::turn(call.k, turns);
  }
  call.k = call.with_history("k", call.k);
  call.v = call.with_history("v", call.v);
  call.presence = call.with_history("presence", call.presence);
  return call.options.plain ? internal::plain_attention(call) : internal::fused_attention(call);
}

/// Divides each token's output by its root mean square over all heads.
Tensor normalise_tokens(const Tensor& y) {
  const Tensor tokens = merge_heads(y);
  const Tensor factor = 1 / sqrt(dot(tokens, tokens) / static_cast<double>(tokens.size(2)) + 1e-6);
  return transpose(reshape(cast(tokens * factor, y.dtype()), {y.size(0), y.size(2), y.size(1), y.size(3)}), 1,
                   2);
}

}  // namespace

Tensor attend(const Variant& variant, const AttentionInputs& inputs, const AttentionOptions& options) {
  AttentionCall call(variant, inputs, options);
  const bool needs_own = variant.has("xsa") || options.trace != nullptr;
  const Tensor own = needs_own ? internal::repeat_heads(call.at_queries(call.v), call.heads()) : Tensor();

  internal::filter_along_time(call);
  Tensor y = variant.has("afa") ? internal::adaptive_filter_attention(call) : dot_product_attention(call);
  if (internal::find_entry(internal::base_entries(), variant.base())->normalises_output)
    y = normalise_tokens(y);
  if (options.trace != nullptr) {
    options.trace->mixed = y;
    options.trace->own = own;
  }
  if (variant.has("o")) y = cast(y, wide(y.dtype()));  // so that the two stages below round only once
  if (variant.has("xsa"))
    y = internal::exclude_self(y, cast(own, y.dtype()),
                               variant.word("strength") == "learned" ? call.by_head("strength") : Tensor());
  if (variant.has("o")) y = y * call.at_queries(call.presence);

  if (options.history != nullptr) options.history->length += call.queries();
  return cast(y, inputs.q.dtype());
}

}  // namespace tacet
