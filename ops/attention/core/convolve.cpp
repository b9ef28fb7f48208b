#include "ops/attention/core/convolve.h"

#include "kernels/math/rows/convolve.h"
#include "ops/checks.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

Tensor gradient_of_taps(const Tensor& x, const Tensor& dy, const Tensor& taps, const Tensor& documents) {
  const Tensor each = Tensor::empty({x.size(0), x.size(1), taps.size(-1), 1}, taps.dtype(), x.device());
  kernels::Grid grid = grid_of(each);
  grid.work = x.size(2) * x.size(3);
  launch(x.device(), x.dtype(), grid,
         kernels::TapGradients{rows(x), rows(dy), rows(documents), rows(each), x.size(2), x.size(3)});
  return sum_to(transpose(each), taps.shape());
}

}  // namespace

Tensor convolve(const Tensor& x, const Tensor& taps, const Tensor& documents, const Tensor& rest) {
  const auto apply = [taps, documents](const Tensor& from, const Tensor& to, Index direction,
                                       const Tensor& lost) {
    launch_rows(from, kernels::Convolve{.x = rows(from),
                                        .y = rows(to),
                                        .taps = rows(taps),
                                        .count = taps.size(-1),
                                        .length = from.size(2),
                                        .width = from.size(3),
                                        .direction = direction,
                                        .y_rest = rows(lost),
                                        .documents = rows(documents)});
    return to;
  };
  const Tensor y = apply(x, Tensor::empty_like(x), 1, rest);
  return record(y, {x, taps}, [x, taps, documents, apply](const Tensor& upstream) {
    const Tensor dy = with_packed_rows(upstream);
    return Gradients{apply(dy, gradient_like(x), -1, {}),
                     is_tracked(taps) ? gradient_of_taps(x, dy, taps, documents) : Tensor()};
  });
}

}  // namespace tacet::internal
