// Internal: the functions of a vector formula that carry values from earlier tokens to later ones.
//
// They read padding as zero, and stop at the start of a document. In decoding, each keeps what it needs of
// the earlier tokens in the call's cache, under `name`. x is [B, H, T, N], in a wide type.
#pragma once

#include "ops/attention/core/call.h"

namespace tacet::internal::formula {

class AlongTokens {
 public:
  explicit AlongTokens(const AttentionCall& call)
      : call_(call), documents_(call.masking.documents_for_filters()) {}

  /// y[t] = Σ taps[·, ·, n]·x[t − n].      taps: [H, N, count]
  Tensor convolve(const std::string& name, const Tensor& x, const Tensor& taps) const;
  Tensor shift(const std::string& name, const Tensor& x, Index places) const;
  Tensor cumsum(const std::string& name, const Tensor& x) const;

 private:
  const AttentionCall& call_;
  Tensor documents_;
};

}  // namespace tacet::internal::formula
