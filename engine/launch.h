// Internal: turning tensors into the arguments of row kernels, and running those.
#pragma once

#include <array>
#include <functional>

#include "engine/check.h"
#include "engine/context.h"
#include "engine/tensor.h"

namespace tacet::internal {

/// Throws unless `device` computes in `dtype`.
void require_computable(const char* op, DType dtype, Device device);

template <class Kernel>
void launch(Device device, DType dtype, const kernels::Grid& grid, const Kernel& kernel) {
  require_computable("kernel", dtype, device);
  if (grid.size() > 0) backend(device).run_rows(&kernels::kernel_tag<Kernel>, &kernel, dtype, grid);
}

/// One team for each row of x, which has at most four axes. The kernel's data type is x's.
kernels::Grid grid_of(const Tensor& x);

template <class Kernel>
void launch_rows(const Tensor& x, const Kernel& kernel) {
  launch(x.device(), x.dtype(), grid_of(x), kernel);
}

/// A tensor as a kernel argument: converts to any kind of Rows. The last axis is the row, and must have
/// stride 1; the axes before it are t, h and b, from the right. One that is missing or has size 1 repeats.
/// An undefined tensor gives absent rows.
class rows {
 public:
  explicit rows(const Tensor& x);

  template <class Element>
  operator kernels::RowsOf<Element>() const {
    return {rows_.data, rows_.b_stride, rows_.h_stride, rows_.t_stride};
  }

 private:
  kernels::Rows rows_;
};

/// x itself if `rows` accepts it, else an untracked packed copy.
Tensor with_packed_rows(const Tensor& x);

/// x as [rows, last axis], untracked; a copy only if it is not contiguous. An undefined tensor stays so.
Tensor as_matrix(const Tensor& x);

Shape packed_strides(const Shape& shape);

/// The strides with which x, repeated as NumPy would, fills `shape`.
Shape broadcast_strides(const Tensor& x, const Shape& shape);

/// Walks up to four tensors of any layout together, broadcast to one shape. Axes that are contiguous in all
/// of them merge, so that rows are long; rows are cut into parts, so that teams are many.
class Walk {
 public:
  struct Piece {
    kernels::Grid grid;
    Index width;
    std::array<kernels::Rows, 4> operands;
    std::array<Index, 4> step;

    template <class Kind>
    Kind rows(int operand) const {
      const kernels::Rows& of = operands[operand];
      return {of.data, of.b_stride, of.h_stride, of.t_stride};
    }
  };

  /// An undefined tensor gives absent rows.
  Walk(const Shape& shape, std::initializer_list<const Tensor*> tensors);

  /// Usually there is one piece; more only when over four axes remain.
  void each(const std::function<void(const Piece&)>& visit) const;

 private:
  struct Axis {
    Index size = 1;
    std::array<Index, 4> stride{};
  };
  std::array<Axis, Shape::most_axes> axes_;  // innermost first
  std::array<const Tensor*, 4> tensors_{};
};

}  // namespace tacet::internal
