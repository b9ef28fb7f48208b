#include "ops/reduce.h"

#include "kernels/math/rows/reduce.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/view.h"

namespace tacet {
namespace {

using internal::rows;
using kernels::ceil_div;

/// One level of the tree: [outer, n, inner] to [outer, fewer, inner].
Tensor sum_groups(const Tensor& x) {
  const Index outer = x.size(0), n = x.size(1), inner = x.size(2);
  const Index group = inner == 1 ? 4096 : kernels::rows_per_sum, groups = ceil_div(n, group);
  Tensor out = Tensor::empty({outer, groups, inner}, wide(x.dtype()), x.device());
  if (inner == 1) {
    const Tensor flat = internal::with_packed_rows(reshape(x, {outer, n}));
    internal::launch(x.device(), x.dtype(), {1, 1, outer, groups, std::min(n, group)},
                     kernels::RowSum{rows(flat), {}, rows(reshape(out, {outer, groups})), n, group});
  } else {
    const Tensor packed = internal::with_packed_rows(x);
    const Index work = std::min(n, group) * std::min(inner, kernels::columns_per_sum);
    internal::launch(x.device(), x.dtype(),
                     {1, outer, groups, ceil_div(inner, kernels::columns_per_sum), work},
                     kernels::ColumnSum{rows(packed), rows(out), n, inner});
  }
  return out;
}

/// Sums over the neighbouring axes first … last.
Tensor sum_axes(const Tensor& x, int first, int last) {
  internal::require_data("sum", x);
  Shape three{1, 1, 1}, shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    three[axis < first ? 0 : axis <= last ? 1 : 2] *= x.size(axis);
    if (axis >= first && axis <= last) shape[axis] = 1;
  }
  Tensor total =
      x.count() > 0 ? reshape(detach(x), three) : Tensor::zeros(three.with(1, 1), x.dtype(), x.device());
  while (total.size(1) > 1) total = sum_groups(total);
  return record(reshape(cast(total, wide(x.dtype())), shape), {x},
                [whole = x.shape()](const Tensor& dy) { return Gradients{broadcast_to(dy, whole)}; });
}

}  // namespace

Tensor sum(const Tensor& x, int axis) {
  return sum_axes(x, x.shape().resolve(axis), x.shape().resolve(axis));
}
Tensor sum(const Tensor& x) { return reshape(sum_axes(x, 0, x.rank() - 1), {}); }
Tensor mean(const Tensor& x, int axis) { return sum(x, axis) / static_cast<double>(x.size(axis)); }
Tensor mean(const Tensor& x) { return sum(x) / static_cast<double>(x.count()); }

Tensor sum_to(const Tensor& x, const Shape& shape) {
  require(internal::common_shape("sum_to", shape, x.shape()) == x.shape(),
          "sum_to: {} does not broadcast to {}", shape, x.shape());
  const auto goes = [&](int axis) { return x.rank() - axis > shape.rank() || shape[axis - x.rank()] == 1; };
  Tensor total = x;
  for (int first = 0, end = 0; first < x.rank(); first = end + 1) {
    Index summed = 1;
    for (end = first; end < x.rank() && goes(end); ++end) summed *= x.size(end);
    if (summed != 1) total = sum_axes(total, first, end - 1);
  }
  return reshape(total, shape);
}

Tensor internal::gradient_from_parts(const Tensor& x, const Tensor& parts, double factor) {
  if (!is_tracked(x)) return {};
  Tensor left = reshape(parts, {1, x.count() > 0 ? parts.count() / x.count() : 0, x.count()});
  if (x.device() == Device::cuda && x.dtype() == wide(parts.dtype()) && parts.count() > 0) {
    constexpr Index most_kept = 1 << 19;  // what waits for the end of `backward` holds on to its memory
    while (left.count() > most_kept && left.size(1) > 1) left = sum_groups(left);
    if (add_to_gradient_later(x, reshape(left, {left.size(1), x.count()}), factor)) return {};
  }
  const Tensor total = reshape(sum(left, 1), x.shape());
  return factor == 1 ? total : total * factor;
}

Tensor amax(const Tensor& x, int axis) {
  internal::require_data("amax", x);
  if (x.shape().resolve(axis) != x.rank() - 1) return transpose(amax(transpose(x, axis, -1), -1), axis, -1);
  require(x.size(-1) > 0, "amax: shape {} has nothing along that axis", x.shape());
  const Tensor flat = internal::as_matrix(x);
  const Tensor row_max = Tensor::empty(x.shape().with(-1, 1), wide(x.dtype()), x.device());
  const Tensor place = Tensor::empty_like(row_max);
  internal::launch_rows(flat, kernels::RowMax{rows(flat), rows(internal::as_matrix(row_max)),
                                              rows(internal::as_matrix(place)), x.size(-1)});
  return record(row_max, {x}, [place, width = x.size(-1)](const Tensor& dy) {
    return Gradients{where(equal(Tensor::arange(0, width, place.dtype(), place.device()), place), dy, 0)};
  });
}

Tensor dot(const Tensor& x, const Tensor& y) {
  internal::require_data("dot", x);
  require(y && x.rank() >= 1 && x.rank() <= 4, "dot: needs two tensors with one to four axes");
  internal::require_beside("dot", x, "y", y, x.shape());
  const Tensor a = internal::as_rows(x, x.dtype()), b = internal::as_rows(y, x.dtype());
  const Tensor out = Tensor::empty(x.shape().with(-1, 1), wide(x.dtype()), x.device());
  internal::launch_rows(a, kernels::RowSum{rows(a), rows(b), rows(out), x.size(-1), x.size(-1)});
  return record(out, {a, b}, [a, b](const Tensor& d_out) {
    const bool squared = a.data() == b.data() && a.strides() == b.strides();
    const Tensor da = cast(d_out, a.dtype()) * b;
    return Gradients{da, squared ? da : cast(d_out, a.dtype()) * a};
  });
}

Tensor softmax(const Tensor& x) {
  const Tensor raised = exp(x - amax(detach(x), -1));
  return raised / sum(raised, -1);
}

}  // namespace tacet
