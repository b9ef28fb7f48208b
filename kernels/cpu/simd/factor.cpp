#include "kernels/cpu/simd/factor.h"

#include "kernels/cpu/simd/bf16/pairs.h"
#include "kernels/cpu/targets.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

template <class Element>
void read_rows_of(Vectors to, Factor from, Index rows, Index columns) {
  const Index whole = columns / lanes * lanes;
  for (Index i = 0; i < rows; ++i) {
    const Element* row = from.row<Element>(i);
    for (Index c = 0; c < whole; c += lanes) store(to.row(i) + c, load(row + c));
    if (whole < columns) store(to.row(i) + whole, gather(row + whole, 1, columns - whole));
  }
}

template <class Element>
void write_rows_of(Factor to, Vectors from, Index rows, Index columns) {
  const Index whole = columns / lanes * lanes;
  for (Index i = 0; i < rows; ++i) {
    Element* row = to.row<Element>(i);
    for (Index c = 0; c < whole; c += lanes) store(row + c, load(from.row(i) + c));
    if (whole < columns) scatter(row + whole, 1, columns - whole, load(from.row(i) + whole));
  }
}

}  // namespace

void read_rows(Vectors to, Factor from, Index rows, Index columns) {
  if (from.is_bf16) return read_rows_of<Bf16>(to, from, rows, columns);
  read_rows_of<Real>(to, from, rows, columns);
}

void write_rows(Factor to, Vectors from, Index rows, Index columns) {
  if (to.is_bf16) return write_rows_of<Bf16>(to, from, rows, columns);
  write_rows_of<Real>(to, from, rows, columns);
}

Products::Products(bool may_round, Real* room, Index size)
    : rounds_(may_round && has_fast_bf16_pairs()),
      left_room_(room),
      right_room_(room != nullptr ? room + size / 2 : nullptr) {}

Scalars Products::widened(Factor x, Index rows, Index columns) const {
  if (!x.is_bf16) return {x.row<Real>(0), x.row_stride, x.column_stride};
  if (x.column_stride != 1) return widened(x.transposed(), columns, rows).transposed();
  read_rows(room(columns), x, rows, columns);
  return room(columns).scalars();
}

void Products::set(Vectors c, Factor a, Vectors b, Index m, Index n, Index k) const {
  if constexpr (has_bf16_folder) {
    if (rounds_) return rounded_product(c, false, a, b, {m, n, k}, left_room_, right_room_);
  }
  set_product(c, widened(a, m, k), b, m, n, k);
}

void Products::add(Vectors c, Factor a, Vectors b, Index m, Index n, Index k) const {
  if constexpr (has_bf16_folder) {
    if (rounds_) return rounded_product(c, true, a, b, {m, n, k}, left_room_, right_room_);
  }
  add_product(c, widened(a, m, k), b, m, n, k);
}

}  // namespace tacet::kernels::TACET_TARGET
