// Sums and maxima, always in a fixed order.
#pragma once

#include "kernels/math/rows.h"

namespace tacet::kernels {

/// out[part] = Σ x, or Σ x·y, over one part of a row. Parts are `piece` columns long.
struct RowSum {
  Rows x, y;
  WideRows out;
  Index width, piece;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Index first = at.part * piece, count = lesser(piece, width - first);
    const auto* a = team.row(x, at) + first;
    const auto* b = y ? team.row(y, at) + first : nullptr;
    const auto total = team.sum(count, [&](auto c) { return b ? c.load(a) * c.load(b) : c.load(a); });
    if (team.leads()) team.row(out, at)[at.part] = total;
  }
};

/// The largest element of each row, and the first place that holds it.
struct RowMax {
  Rows x;
  WideRows row_max, place;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using N = typename Team::N;
    const auto* row = team.row(x, at);
    const auto top = team.maximum(width, [&](auto c) { return c.load(row); });
    const auto first =
        -team.maximum(width, [&](auto c) { return select(c.load(row) == top, -c.index(), N(-HUGE_VAL)); });
    if (!team.leads()) return;
    *team.row(row_max, at) = top;
    *team.row(place, at) = first;
  }
};

/// A sum down columns gives each team `rows_per_sum` rows of `columns_per_sum` columns. Applied again and
/// again to its own output, it is a tree: accurate, parallel, and the same on every run.
inline constexpr Index rows_per_sum = 32, columns_per_sum = 128;

/// out[b, h, group, :] = Σ x[b, h, t, :] over the rows t of one group.
struct ColumnSum {
  Rows x;
  WideRows out;
  Index rows, width;
  double factor = 1;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Index first = at.part * columns_per_sum, begin = at.t * rows_per_sum;
    const Index count = lesser(rows_per_sum, rows - begin);
    const auto* top = team.row(x, {at.b, at.h, begin}) + first;
    const auto scale = static_cast<typename Team::Real>(factor);
    team.each(lesser(columns_per_sum, width - first), [&](auto c) {
      typename Team::N total = 0;
      for (Index t = 0; t < count; ++t) total += c.load(top + t * x.t_stride);
      c.store(team.row(out, at) + first, total * scale);
    });
  }
};

/// Several ColumnSums of contiguous matrices in one launch. The grid's points are dealt out to them in order.
struct ColumnSums {
  static constexpr std::size_t most_sums = 64;  // a kernel's arguments must fit 4 KB
  struct Sum {
    void *x, *out;
    Index rows, width;
    Index end_point;
    double factor;
  };
  Sum sums[most_sums];

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    int own = 0;
    while (at.t >= sums[own].end_point) ++own;
    const Sum& sum = sums[own];
    const Index point = at.t - (own > 0 ? sums[own - 1].end_point : 0);
    const Index parts = ceil_div(sum.width, columns_per_sum);
    const ColumnSum one{
        {sum.x, 0, 0, sum.width}, {sum.out, 0, 0, sum.width}, sum.rows, sum.width, sum.factor};
    one(team, {0, 0, point / parts, point % parts});
  }
};

}  // namespace tacet::kernels
