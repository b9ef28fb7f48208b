#include "engine/launch.h"

#include <algorithm>

namespace tacet::internal {

void require_computable(const char* op, DType dtype, Device device) {
  require(is_float(dtype), "{}: computes in f32, f64 or bf16, not {}; cast first", op, dtype);
  require(dtype != DType::f64 || device == Device::cpu, "{}: only the CPU computes in f64", op);
}

kernels::Grid grid_of(const Tensor& x) {
  const auto size = [&](int axis) { return x.rank() >= -axis ? x.size(axis) : 1; };
  return {size(-4), size(-3), size(-2), 1, size(-1)};
}

rows::rows(const Tensor& x) {
  if (!x) return;
  if (x.rank() > 4 || (x.rank() > 0 && x.size(-1) > 1 && x.strides()[-1] != 1)) {
    throw std::logic_error(fmt::format("shape {} with strides {} is not rows", x.shape(), x.strides()));
  }
  const auto stride = [&](int axis) { return x.rank() >= -axis && x.size(axis) > 1 ? x.strides()[axis] : 0; };
  rows_ = {x.data(), stride(-4), stride(-3), stride(-2)};
}

Tensor with_packed_rows(const Tensor& x) {
  return !x || x.rank() == 0 || x.size(-1) == 1 || x.strides()[-1] == 1 ? x : x.copy();
}

Tensor as_matrix(const Tensor& x) {
  if (!x) return x;
  const Shape shape{x.shape().with(-1, 1).count(), x.size(-1)};
  return (x.is_contiguous() ? x : x.copy()).strided(shape, packed_strides(shape));
}

Shape packed_strides(const Shape& shape) {
  Shape strides = shape;
  Index stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; stride *= shape[axis--]) strides[axis] = stride;
  return strides;
}

Shape broadcast_strides(const Tensor& x, const Shape& shape) {
  require(x.rank() <= shape.rank(), "shape {} does not broadcast to {}", x.shape(), shape);
  Shape strides;
  for (int axis = -shape.rank(); axis < 0; ++axis) {
    const bool repeats = -axis > x.rank() || x.size(axis) == 1;
    require(repeats || x.size(axis) == shape[axis], "shape {} does not broadcast to {}", x.shape(), shape);
    strides.push_back(repeats ? 0 : x.strides()[axis]);
  }
  return strides;
}

Walk::Walk(const Shape& shape, std::initializer_list<const Tensor*> tensors) {
  std::copy(tensors.begin(), tensors.end(), tensors_.begin());
  std::array<Shape, 4> strides;
  for (int i = 0; i < 4; ++i) {
    if (tensors_[i] != nullptr && !*tensors_[i]) tensors_[i] = nullptr;
    if (tensors_[i] != nullptr) strides[i] = broadcast_strides(*tensors_[i], shape);
  }
  int used = 0;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    Axis next{shape[axis]};
    bool merges = used > 0;
    for (int i = 0; i < 4; ++i) {
      if (tensors_[i] != nullptr) next.stride[i] = strides[i][axis];
      merges = merges && next.stride[i] == axes_[used - 1].stride[i] * axes_[used - 1].size;
    }
    if (merges) {
      axes_[used - 1].size *= next.size;
    } else {
      axes_[used++] = next;
    }
  }
}

void Walk::each(const std::function<void(const Piece&)>& visit) const {
  const auto& [column, t, h, b, outer, outermost] = axes_;
  Piece piece{{b.size, h.size, t.size, kernels::ceil_div(column.size, kernels::part_width),
               std::min(column.size, kernels::part_width)},
              column.size,
              {},
              column.stride};
  for (Index n = 0; n < outer.size * outermost.size; ++n) {
    for (int i = 0; i < 4; ++i) {
      if (tensors_[i] == nullptr) continue;
      const Index offset = n % outer.size * outer.stride[i] + n / outer.size * outermost.stride[i];
      piece.operands[i] = {static_cast<char*>(tensors_[i]->data()) + offset * size_of(tensors_[i]->dtype()),
                           b.stride[i], h.stride[i], t.stride[i]};
    }
    visit(piece);
  }
}

}  // namespace tacet::internal
