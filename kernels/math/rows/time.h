// Time stamps. One f32 would lose a late token's last digits, so a time is two numbers of the wide type: its
// rounded value, and what the rounding lost. Only differences matter, and they are taken part by part.
#pragma once

#include "kernels/math/visibility.h"

namespace tacet::kernels {

template <class Real>
TACET_INLINE Real time_between(const Real* earlier, const Real* later) {
  return (later[0] - earlier[0]) + (later[1] - earlier[1]);
}

/// Each stamp, less that of the first token in its document that is not padding.
struct RelativeTime : OneThreadEach {
  RowsOf<void> stamps;  // [B, 1, T, 1]
  DType dtype;          // theirs: i64, f64 or f32
  IntRows documents;    // optional
  ByteRows padding;     // optional
  WideRows time;        // [B, 1, T, 2]
  Index length;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    const auto is_padding = [&](At token) { return padding && *team.row(padding, token) != 0; };
    const Document* own = documents_of(documents, at.b);
    const Index last = (own != nullptr ? own[at.t].end : length) - 1;
    At origin{at.b, 0, own != nullptr ? own[at.t].begin : 0};
    while (origin.t < last && is_padding(origin)) ++origin.t;

    double since = difference(stamps.offset(at), stamps.offset(origin));
    const bool is_ordinary = since > -1e12 && since < 1e12;
    if (is_padding(at) && !is_ordinary) since = 0;
    const auto rounded = static_cast<Real>(since);
    team.row(time, at)[0] = rounded;
    team.row(time, at)[1] = static_cast<Real>(since - rounded);
  }

  TACET_INLINE double difference(Index i, Index j) const {
    if (dtype == DType::f64) return stamp<double>(i) - stamp<double>(j);
    if (dtype == DType::f32) return static_cast<double>(stamp<float>(i)) - stamp<float>(j);
    const auto distance = [&](Index high, Index low) {  // which may not fit a signed integer
      return static_cast<double>(stamp<std::uint64_t>(high) - stamp<std::uint64_t>(low));
    };
    return stamp<std::int64_t>(i) >= stamp<std::int64_t>(j) ? distance(i, j) : -distance(j, i);
  }

  template <class Type>
  TACET_INLINE Type stamp(Index offset) const {
    return static_cast<const Type*>(stamps.data)[offset];
  }
};

}  // namespace tacet::kernels
