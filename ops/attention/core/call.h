// Internal: one call of `attend`, as its stages pass it along.
#pragma once

#include "ops/attention/attend.h"
#include "ops/attention/core/kv_cache.h"

namespace tacet::internal {

/// What a plain call saw on its way.
struct AttentionTrace {
  Tensor seen;     // broadcasts to [B, H, Tq, Tk]: 0 for a hidden key, else 1 or its presence
  Tensor scores;   // [B, H, Tq, Tk], after `c` and `tau`
  Tensor weights;  // [B, H, Tq, Tk], before dropout
  Tensor mixed;    // [B, H, Tq, Dv]: y before `xsa` and presence
  Tensor own;      // [B, H, Tq, Dv]: each query's own value

  /// For experiments: if given, it replaces the scores, before `c` and `tau`.
  std::function<Tensor(const Tensor&)> edit;
};

/// The inputs are checked, and every stage replaces them with what it made of them.
/// Learned tensors, presence and time have q's wide type; presence and time are [B, 1, Tk, 1]; the mask is
/// u8 and [B, 1, Tq, Tk].
struct AttentionCall : AttentionInputs {
  const Variant& variant;
  AttentionOptions options;
  Index width;    // D before any filter
  Tensor k_rest;  // optional: what the rounding of the filtered keys lost

  /// Throws if the inputs do not fit the variant or each other.
  AttentionCall(const Variant& variant, const AttentionInputs& inputs, const AttentionOptions& options);

  Index heads() const { return q.size(1); }
  Index queries() const { return q.size(2); }
  /// The place of the first of the keys that were passed in.
  Index first_place() const { return options.history != nullptr ? options.history->length : 0; }
  /// A learned [H] or [1] as [H, 1, 1], or [H, n] as [H, 1, n], to broadcast against [B, H, T, ·].
  Tensor by_head(const std::string& name) const;
  /// The rows of x, [·, ·, Tk, ·], that belong to the queries' own tokens.
  Tensor at_queries(const Tensor& x) const;
  /// The scores of a plain call, as its trace wants them edited.
  Tensor edited(const Tensor& scores) const;
  /// x with the earlier tokens' rows before it, when decoding; else x. An undefined x stays so.
  Tensor with_history(const std::string& name, const Tensor& x) const;
};

/// [B, G, T, D] to [B, H, T, D], each key head repeated for its group.
Tensor repeat_heads(const Tensor& x, Index heads);

}  // namespace tacet::internal
