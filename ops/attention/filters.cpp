#include "ops/attention/filters.h"

#include "kernels/math/rows/convolve.h"
#include "ops/checks.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// y[t] = Σ taps[n]·x[t − n], with zeros before the start.      x: [B, H, T, D],  taps: [count]
Tensor convolve(const Tensor& x, const Tensor& taps) {
  const auto apply = [taps](const Tensor& from, const Tensor& to, Index direction) {
    launch_rows(from, kernels::Convolve{rows(from), rows(to), rows(taps), taps.size(-1), from.size(2),
                                        from.size(3), direction});
    return to;
  };
  return record(apply(x, Tensor::empty_like(x), 1), {x}, [x, apply](const Tensor& dy) {
    return Gradients{apply(with_packed_rows(dy), gradient_like(x), -1)};
  });
}

/// Applies a causal filter with `taps` taps to the new tokens x. When decoding, it reaches back to earlier
/// ones.
template <class Filter>
Tensor filter_new_tokens(const AttentionCall& call, const std::string& name, const Tensor& x, Index taps,
                         Filter filter) {
  const Tensor all = call.with_history(name, x);
  const Index count = x.size(2), reach = std::min(all.size(2), count + taps - 1);
  return slice(filter(slice(all, 2, all.size(2) - reach, reach)), 2, reach - count, count);
}

void smooth_keys(AttentionCall& call) {
  const Tensor taps =
      Tensor::empty({static_cast<Index>(call.variant.number("taps"))}, wide(call.k.dtype()), call.k.device());
  launch_rows(taps, kernels::GaussianTaps{rows(taps), taps.count(), call.variant.number("sigma")});
  call.k = filter_new_tokens(call, "raw k", call.k, taps.count(),
                             [&](const Tensor& k) { return convolve(k, taps); });
}

}  // namespace

void filter_along_time(AttentionCall& call) {
  if (call.variant.has("fir")) smooth_keys(call);
}

}  // namespace tacet::internal
