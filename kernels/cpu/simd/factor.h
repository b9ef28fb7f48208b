// Matrices of either stored type, and the products of a worker whose data may be bf16.
#pragma once

#include "kernels/cpu/simd/product.h"

namespace tacet::kernels::TACET_TARGET {

/// A matrix of Reals or of bf16. Its rows or its columns are contiguous.
struct Factor {
  const void* data;
  Index row_stride, column_stride;
  bool is_bf16;

  Factor(Scalars x) : Factor(x.data, x.row_stride, x.column_stride, false) {}
  Factor(const void* data, Index row_stride, Index column_stride, bool is_bf16)
      : data(data), row_stride(row_stride), column_stride(column_stride), is_bf16(is_bf16) {}

  Factor transposed() const { return {data, column_stride, row_stride, is_bf16}; }
  /// The part that starts at this element.
  Factor from(Index row, Index column) const {
    const Index bytes = (row * row_stride + column * column_stride) * (is_bf16 ? 2 : Index{sizeof(Real)});
    return {static_cast<const char*>(data) + bytes, row_stride, column_stride, is_bf16};
  }
  template <class Element>
  Element* row(Index index) const {
    return static_cast<Element*>(const_cast<void*>(data)) + index * row_stride;
  }
};

/// A tensor's rows from `at` on.
template <class Element>
Factor factor_at(const RowsOf<Element>& rows, At at, DType dtype) {
  return Factor(rows.data, rows.t_stride, 1, dtype == DType::bf16).from(0, rows.offset(at));
}

/// Both take contiguous rows. Reading pads them with zeros to whole vectors, and writing may round them.
void read_rows(Vectors to, Factor from, Index rows, Index columns);
void write_rows(Factor to, Vectors from, Index rows, Index columns);

class Products {
 public:
  /// How many Reals of `room` it needs, if no factor is larger than this.
  static Index room_for(Index rows, Index columns) { return 2 * round_up(rows, 32) * round_up(columns, 32); }

  Products() = default;
  /// If it `may_round` and the processor is the faster for it, both factors are rounded to bf16. Otherwise
  /// a bf16 factor is widened. Sums are Reals either way.
  Products(bool may_round, Real* room, Index size);

  /// c = a·b and c += a·b, as in product.h.
  void set(Vectors c, Factor a, Vectors b, Index m, Index n, Index k) const;
  void add(Vectors c, Factor a, Vectors b, Index m, Index n, Index k) const;

  /// x itself, or a copy that lasts until the next call.
  Scalars widened(Factor x, Index rows, Index columns) const;
  /// For the caller's own use between calls.
  Vectors room(Index columns) const { return {left_room_, round_up(columns, lanes)}; }

 private:
  bool rounds_ = false;
  Real *left_room_ = nullptr, *right_room_ = nullptr;
};

}  // namespace tacet::kernels::TACET_TARGET
