// Internal: what `mask`, `score_bias` and `segment` hide, in the forms that the kernels read.
#pragma once

#include "ops/attention/attend.h"

namespace tacet::internal {

/// Each tensor is undefined if the inputs give no occasion for it, and a leading axis may have size 1.
struct Masking {
  Tensor mask;        // u8 [B, H, Tq, Tk]: 0 where the given mask, or a very low bias, hides a key
  Tensor score_bias;  // [B, H, Tq, Tk], of q's wide type
  Tensor documents;   // i32 [B, 1, Tk, 2]: where each token's segment begins and ends
  Tensor padding;     // u8 [B, 1, Tk, 1]: 1 for a key that the mask hides from every query
  Tensor idle;        // likewise: 1 for padding, and for a token whose presence is 0

  Masking() = default;
  /// q and k have been checked. Throws if the other three do not fit them or the variant.
  Masking(const Variant& variant, const AttentionInputs& inputs);

  /// presence: [B, 1, Tk, 1]
  void count_absent_as_idle(const Tensor& presence);

  /// `documents`, cut again wherever no query's mask shows keys on both sides. A filter stays inside these.
  Tensor documents_for_filters() const;

  /// x is [B, ·, T, ·], for the last T tokens. This gives it zeros for the padding.
  Tensor without_padding(const Tensor& x) const;
  /// This leaves idle tokens their ordinary numbers, which their own rows may read, and clears only those
  /// that a weight of zero would not cancel: NaN, and what might overflow.
  Tensor with_harmless_idle_tokens(const Tensor& x) const;

 private:
  Index queries_ = 0;
};

}  // namespace tacet::internal
