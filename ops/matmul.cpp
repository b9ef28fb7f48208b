#include "ops/matmul.h"

#include <limits>

#include "ops/check/op_families.h"
#include "ops/checks.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet {
namespace {

/// A tensor as BLAS wants it: one batch stride, and rows or columns packed. It is copied only if need be.
struct BlasOperand {
  Tensor held;
  kernels::Matrices matrices;

  explicit BlasOperand(const Tensor& x) : held(reshape(detach(x), {-1, x.size(-2), x.size(-1)})) {
    const auto packed_along = [&](int axis, int other) {
      return (held.size(axis) == 1 || held.strides()[axis] == 1) &&
             (held.size(other) == 1 || held.strides()[other] >= held.size(axis));
    };
    if ((!packed_along(2, 1) && !packed_along(1, 2)) || held.strides()[0] < 0) held = held.copy();
    const bool transposed = !packed_along(2, 1);
    const int inner = transposed ? 1 : 2, outer = 3 - inner;
    matrices = {held.data(), held.size(outer) == 1 ? held.size(inner) : held.strides()[outer],
                held.strides()[0], transposed};
  }

  /// In f32, and stored as it is: a transposing copy would be slow.
  Tensor widened() const {
    if (matrices.transposed) return transpose(transpose(held).copy(DType::f32, held.device()));
    return held.copy(DType::f32, held.device());
  }
};

void multiply_on_backend(const Tensor& c, const Tensor& a, const Tensor& b, const Tensor& bias,
                         bool accumulate, bool is_symmetric) {
  const Index m = a.size(-2), k = a.size(-1), n = b.size(-1);
  require(std::max({m, n, k}) <= std::numeric_limits<int>::max(), "matmul: a side of {} · {} is beyond BLAS",
          a.shape(), b.shape());
  if (c.count() == 0 || (k == 0 && accumulate)) return;
  if (k == 0) return bias ? c.assign(bias) : c.fill(0);
  internal::require_right_ops(c.device(), a.dtype());
  kernels::Backend& backend = internal::backend(c.device());
  const BlasOperand left(a), right(b), result(c);
  // One row takes as long as b takes to read, so the CPU widens that as it goes.
  const bool streams_b =
      c.device() == Device::cpu && m == 1 && !left.matrices.transposed && right.matrices.transposed;
  if (a.dtype() == DType::bf16 && (streams_b || !backend.multiplies_bf16())) {
    const bool rounds = c.dtype() == DType::bf16;
    const Tensor sums = rounds ? result.widened() : result.held;
    multiply_on_backend(sums, left.widened(), streams_b ? right.held : right.widened(),
                        cast(detach(bias), DType::f32), accumulate, is_symmetric && !streams_b);
    if (rounds) result.held.assign(sums);
    return;
  }
  backend.matmul({a.dtype(), c.dtype(), result.held.size(0), m, n, k, left.matrices, right.matrices,
                  result.matrices, bias.data(), accumulate, is_symmetric, b.dtype() != a.dtype()},
                 internal::scratch_on(c.device()));
}

/// One row takes as long as the weight takes to read. So the CPU reads the bf16 copy, if there is one.
Tensor quickest_to_read(const Tensor& weight, const Tensor& rounded, const Tensor& in) {
  const bool is_one_row = in.size(0) == 1 && in.dtype() == DType::f32 && in.device() == Device::cpu;
  const bool is_matrix = weight.size(0) > 1 && weight.size(1) > 1;
  const Tensor narrow = is_one_row && is_matrix ? internal::standing_rounded_weight(weight) : Tensor();
  return narrow ? narrow : rounded;
}

}  // namespace

void internal::multiply_into(const Tensor& c, const Tensor& a, const Tensor& b, const Tensor& bias,
                             bool accumulate) {
  multiply_on_backend(c, a, b, bias, accumulate, false);
}

Tensor internal::symmetric_product(const Tensor& a, const Tensor& b) {
  Tensor c = Tensor::empty(a.shape().with(-1, b.size(-1)), a.dtype(), a.device());
  multiply_on_backend(c, a, b, {}, false, true);
  return c;
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  internal::require_data("matmul", a);
  require(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-2), "matmul: cannot multiply {} by {}",
          a.shape(), b.shape());
  internal::require_beside("matmul", a, "b", b, b.shape());
  const Index m = a.size(-2), k = a.size(-1), n = b.size(-1);
  const Shape shape = internal::common_shape("matmul", a.shape().with(-1, 1), b.shape().with(-2, 1));
  const Tensor left = broadcast_to(a, shape.with(-1, k));
  const Tensor right = broadcast_to(cast(b, a.dtype()), shape.with(-2, k));
  const Tensor c = Tensor::empty(shape.with(-2, m).with(-1, n), a.dtype(), a.device());
  internal::multiply_into(c, left, right);
  return record(c, {left, right}, [left, right](const Tensor& dc) {
    return Gradients{is_tracked(left) ? matmul(dc, transpose(right)) : Tensor(),
                     is_tracked(right) ? matmul(transpose(left), dc) : Tensor()};
  });
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  internal::require_data("linear", x);
  require(x.rank() >= 1 && weight.rank() == 2, "linear: cannot apply a weight {} to {}", weight.shape(),
          x.shape());
  internal::require_beside("linear", x, "weight", weight, {weight.size(0), x.size(-1)});
  internal::require_beside("linear", x, "bias", bias, {weight.size(0)});
  const Tensor master = weight.dtype() == wide(x.dtype()) ? weight : cast(weight, x.dtype());
  const Tensor in = internal::as_matrix(x), rounded = internal::rounded_weight(master, x.dtype());
  const Tensor y = Tensor::empty(x.shape().with(-1, weight.size(0)), x.dtype(), x.device());
  internal::multiply_into(internal::as_matrix(y), in, transpose(quickest_to_read(master, rounded, in)),
                          contiguous(internal::rounded_weight(bias, x.dtype())));

  return record(
      y, {x, master, bias},
      [in, rounded, master, bias, wanted = is_tracked(x), shape = x.shape()](const Tensor& upstream) {
        const Tensor dy = internal::as_matrix(upstream), d_weight = internal::gradient_like(master);
        internal::multiply_into(d_weight, transpose(dy), in);
        return Gradients{wanted ? reshape(matmul(dy, rounded), shape) : Tensor(), d_weight,
                         internal::gradient_from_parts(bias, dy)};
      });
}

}  // namespace tacet
