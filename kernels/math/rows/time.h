// Time stamps. Only their differences matter, so those are taken before anything is rounded.
#pragma once

#include "kernels/math/rows/masking.h"

namespace tacet::kernels {

/// Each stamp, less that of the first token in its document that is not padding. All are [B, 1, T, 1].
struct RelativeTime : OneThreadEach {
  LongRows whole_stamps;  // one of these two
  DoubleRows stamps;
  IntRows documents;  // optional
  ByteRows padding;   // optional
  DoubleRows time;
  Index length;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const auto is_padding = [&](At token) { return padding && *team.row(padding, token) != 0; };
    const Document* own = documents_of(documents, at.b);
    const Index last = (own != nullptr ? own[at.t].end : length) - 1;
    At origin{at.b, 0, own != nullptr ? own[at.t].begin : 0};
    while (origin.t < last && is_padding(origin)) ++origin.t;

    const double since = whole_stamps
                             ? difference(*team.row(whole_stamps, at), *team.row(whole_stamps, origin))
                             : *team.row(stamps, at) - *team.row(stamps, origin);
    const bool is_ordinary = since > -1e12 && since < 1e12;
    *team.row(time, at) = is_ordinary || !is_padding(at) ? since : 0;
  }

  /// a − b, which may not fit 64 signed bits.
  TACET_INLINE static double difference(std::int64_t a, std::int64_t b) {
    const auto distance = [](std::uint64_t high, std::uint64_t low) {
      return static_cast<double>(high - low);
    };
    return a >= b ? distance(a, b) : -distance(b, a);
  }
};

/// lags[i, j] = later[i] − earlier[j]
struct TimeLags {
  DoubleRows later, earlier;
  WideRows lags;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    team.each_index(width, [&](Index j) {
      const double lag = *team.row(later, at) - *team.row(earlier, {at.b, 0, j});
      team.row(lags, at)[j] = static_cast<typename Team::Real>(lag);
    });
  }
};

}  // namespace tacet::kernels
