// Our matrices are row-major and cuBLASLt's are column-major. The same memory read the other way is the
// transpose, so c = a·b is handed over as cᵀ = bᵀ·aᵀ, and nothing is copied.
#pragma once

#include <compare>

#include "kernels/backend.h"

namespace tacet::kernels {

/// As stored: element (i, j) lies at i + j·lead. `transposed` is applied before the product.
struct ColumnMajor {
  Index rows, columns, lead, batch_stride;
  bool transposed;

  auto operator<=>(const ColumnMajor&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// result = op(left)·op(right), where `left` is in b's memory and `right` in a's. The bias is a column.
struct ColumnMajorProduct {
  ColumnMajor left, right, result;

  auto operator<=>(const ColumnMajorProduct&) const = default;  // NOLINT(modernize-use-nullptr)
};

inline ColumnMajorProduct column_major(const Matmul& p) {
  const auto view = [&](const Matrices& matrices, Index rows, Index columns) {
    const Index along = matrices.transposed ? rows : columns, across = matrices.transposed ? columns : rows;
    // A distance that is never stepped over may be anything here, but cuBLASLt checks it all the same.
    return ColumnMajor{along, across, across > 1 ? matrices.lead : greater(matrices.lead, along),
                       p.batch > 1 ? matrices.batch_stride : 0, matrices.transposed};
  };
  return {view(p.b, p.k, p.n), view(p.a, p.m, p.k), view(p.c, p.m, p.n)};
}

}  // namespace tacet::kernels
