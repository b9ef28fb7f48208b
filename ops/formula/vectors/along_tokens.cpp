#include "ops/formula/vectors/along_tokens.h"

#include "kernels/math/rows/filter_channels.h"
#include "ops/attention/core/running_sum.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal::formula {
namespace {

/// taps: [H, count, N], or undefined for a single tap of 1
Tensor filter_channels(const Tensor& x, const Tensor& taps, Index delay, const Tensor& documents) {
  const Index count = taps ? taps.size(1) : 1;
  const auto apply = [=](const Tensor& from, const Tensor& to, Index direction) {
    kernels::Grid grid = grid_of(from);
    grid.work *= count;
    launch(from.device(), from.dtype(), grid,
           kernels::FilterChannels{rows(from), rows(to), rows(taps), rows(documents), count, delay,
                                   from.size(2), from.size(3), direction});
    return to;
  };
  return record(apply(x, empty_heads(x.shape(), x), 1), {x, taps}, [=](const Tensor& upstream) {
    const Tensor dy = with_packed_rows(upstream);
    const Tensor dx = apply(dy, gradient_like(x), -1);
    if (!is_tracked(taps)) return Gradients{dx, {}};
    const Tensor by_sequence = Tensor::empty(x.shape().with(2, count), x.dtype(), x.device());
    kernels::Grid grid = grid_of(by_sequence);
    grid.work *= x.size(2);
    launch(x.device(), x.dtype(), grid,
           kernels::ChannelTapGradients{rows(x), rows(dy), rows(documents), rows(by_sequence), x.size(2),
                                        x.size(3)});
    return Gradients{dx, sum_to(by_sequence, taps.shape())};
  });
}

}  // namespace

Tensor AlongTokens::convolve(const std::string& name, const Tensor& x, const Tensor& taps) const {
  const Tensor all = call_.with_recent(name, call_.masking.without_padding(x), taps.size(2) - 1);
  return last_rows(filter_channels(as_rows(all, x.dtype()), contiguous(transpose(taps)), 0, documents_),
                   x.size(2));
}

Tensor AlongTokens::shift(const std::string& name, const Tensor& x, Index places) const {
  const Tensor all = call_.with_recent(name, call_.masking.without_padding(x), places);
  return last_rows(filter_channels(as_rows(all, x.dtype()), {}, places, documents_), x.size(2));
}

Tensor AlongTokens::cumsum(const std::string& name, const Tensor& x) const {
  Tensor sums = transpose(running_sum(transpose(call_.masking.without_padding(x)), documents_, 1, true));
  if (call_.options.cache == nullptr) return sums;
  Tensor& so_far = call_.options.cache->state(name);
  if (so_far) sums = sums + so_far;
  so_far = last_rows(sums, 1).copy();
  return sums;
}

}  // namespace tacet::internal::formula
