// Internal: what `mask`, `score_bias` and `segment` hide, in the forms that the kernels read.
#pragma once

#include "ops/attention/attend.h"

namespace tacet::internal {

/// Each tensor is undefined if the inputs give no occasion for it, and a leading axis may have size 1.
struct Masking {
  Tensor mask;        // u8 [B, H, Tq, Tk]: 0 where the given mask, or −∞ in the bias, hides a key
  Tensor score_bias;  // [B, H, Tq, Tk], of q's wide type
  Tensor documents;   // i32 [B, 1, Tk, 2]: where each token's segment begins and ends
  Tensor padding;     // u8 [B, 1, Tk, 1]: 1 for a key that the mask hides from every query

  Masking() = default;
  /// q and k have been checked. Throws if the other three do not fit them.
  explicit Masking(const AttentionInputs& inputs);

  /// `documents`, cut again wherever no query's mask shows keys on both sides. A filter stays inside these.
  Tensor documents_for_filters() const;

  /// x is [B, ·, T, ·], for the last T tokens. This gives it zeros for the padding.
  Tensor without_padding(const Tensor& x) const;
  /// This leaves the padding its ordinary numbers, which its own rows may read, and clears only those that a
  /// weight of zero would not cancel: NaN, and what might overflow.
  Tensor with_harmless_padding(const Tensor& x) const;

 private:
  Index queries_ = 0;
};

}  // namespace tacet::internal
