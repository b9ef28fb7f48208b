// Internal: long filters along time, as matrix products.
#pragma once

#include "ops/attention/core/call.h"

namespace tacet::internal {

/// F filters for each head. A filter is a Toeplitz matrix with its taps along every row. Only one block of
/// rows is built, and then slid along the sequence, so memory is linear in T.
class FilterBank {
 public:
  /// `taps` is [H, F, count], oldest token first, and gets a gradient. The last tap reads `ahead` tokens
  /// past the present one. Only the last `outputs` tokens of a sequence are filtered.
  FilterBank(const Tensor& taps, Index ahead, Index outputs);

  /// The call's queries and keys become these, filtered.
  void filter(AttentionCall& call, const Tensor& q, const Tensor& k) const;

 private:
  /// [B, H, T, D] to [B, H, outputs, F·D], with zeros outside the sequence.
  Tensor operator()(const Tensor& x) const;

  struct Block;
  /// Where the matrix lies for each block of outputs, in a sequence of `length` tokens.
  std::vector<Block> blocks(Index length) const;
  /// [H, T, N] to [H, outputs·F, N]
  Tensor multiply(const Tensor& x) const;

  Index filters_, behind_, outputs_;
  Index block_;      // outputs in one product
  Tensor toeplitz_;  // [H, block·F, block + count − 1]
};

}  // namespace tacet::internal
