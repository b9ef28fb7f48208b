// The row kernels round a user's formula: what it reads of the visible keys, and the GPU's general path.
#pragma once

#include "kernels/math/formula/interpreter.h"
#include "kernels/math/random.h"
#include "kernels/math/visibility.h"

namespace tacet::kernels {

/// Which keys each query sees.
struct VisibleKeys {
  Visibility<Index> pairs;
  ByteRows mask;
  IntRows documents;

  TACET_INLINE Span<Index> reach(const At& query) const {
    return pairs.reach(query.t, 1, documents_of(documents, query.b));
  }
  TACET_INLINE bool mask_shows(const At& query, Index key) const {
    return !mask || RowAccess<float>::row(mask, query)[key] != 0;
  }
};

/// A formula's n.      count: [B, H, Tq, 1]
struct CountKeys : OneThreadEach {
  VisibleKeys visible;
  WideRows count;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Span<Index> keys = visible.reach(at);
    Index seen = greater(keys.end - keys.begin, 0);
    for (Index key = keys.begin; visible.mask && key < keys.end; ++key)
      seen -= visible.mask_shows(at, key) ? 0 : 1;
    *team.row(count, at) = static_cast<typename Team::Real>(seen);
  }
};

/// Each element of y is the sum of x's earlier ones in its document; with direction −1, of the later ones.
/// It adds in f64, so that a long sum is rounded only once.
struct RunningSum : OneThreadEach {
  WideRows x, y;
  IntRows documents;  // optional
  Index length, direction;
  bool includes_own;
  bool gives_rest = false;  // y is instead what that rounding loses

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    const Document* own = documents_of(documents, at.b);
    double total = 0;
    Index t = direction > 0 ? 0 : length - 1;
    for (Index done = 0; done < length; ++done, t += direction) {
      if (own != nullptr && done > 0 && own[t].begin != own[t - direction].begin) total = 0;
      const double with_own = total + team.row(x, at)[t];
      const double exact = includes_own ? with_own : total;
      const auto rounded = static_cast<Real>(exact);
      team.row(y, at)[t] = gives_rest ? static_cast<Real>(exact - rounded) : rounded;
      total = with_own;
    }
  }
};

/// Interprets a program for a chunk of queries, with a thread for each.
struct InterpretQueries : OneThreadEach {
  const formula::Instruction* code;
  Index length;
  formula::Slots slots;
  formula::Place upstream, weight;  // which dropout multiplies
  WideRows memory;                  // [B, H, lines, queries of the chunk]
  WideRows key_values, lag_values;  // as in Attention
  VisibleKeys visible;
  DropoutMask dropout;
  Index heads, first_query;
  Span<Index> keys;

  template <class Real>
  struct OneLane {
    using N = Real;
    static constexpr int together = 1;
    TACET_INLINE static N load(const Real* from) { return *from; }
    TACET_INLINE static void store(Real* to, N x) { *to = x; }
    template <class Visit>
    TACET_INLINE void each_group(Visit visit) const {
      visit(0);
    }
    template <class Visit>
    TACET_INLINE static void each(Index, Visit visit) {
      visit(0, 0);
    }
  };

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    const At query{at.b, at.h, first_query + at.t};
    const Index count = keys.end - keys.begin;
    const Index first_lag = query.t - keys.begin + visible.pairs.columns - 1;
    const formula::Frame<Real> frame{
        slots,
        count,
        {team.row(memory, {at.b, at.h}) + at.t, memory.t_stride},
        {key_values ? team.row(key_values, {at.b, at.h, keys.begin}) : nullptr, key_values.t_stride},
        {lag_values ? team.row(lag_values, {0, at.h}) + first_lag : nullptr, lag_values.t_stride}};

    const Span<Index> reach = visible.reach(query);
    const formula::Cursor<Real> seen = frame.find({formula::Place::strip, formula::strip_of_seen}, {});
    for (Index key = keys.begin; key < keys.end; ++key)
      *seen.at(key - keys.begin, 0) =
          key >= reach.begin && key < reach.end && visible.mask_shows(query, key) ? 1 : 0;

    drop(frame, upstream, query);
    formula::interpret(code, length, OneLane<Real>{}, frame, ceil_div(count, formula::chunk_keys),
                       [&](Index n) {
                         const Index first = n * formula::chunk_keys;
                         return formula::KeyChunk{first, lesser(count - first, formula::chunk_keys), false};
                       });
    drop(frame, weight, query);
  }

  template <class Real>
  TACET_INLINE void drop(const formula::Frame<Real>& frame, formula::Place place, const At& query) const {
    if (!dropout.active() || !place) return;
    const std::uint32_t row_key = dropout.row_key((query.b * heads + query.h) * visible.pairs.rows + query.t);
    const formula::Cursor<Real> x = frame.find(place, {});
    for (Index key = keys.begin; key < keys.end; ++key)
      *x.at(key - keys.begin, 0) *= dropout.factor<Real>(row_key, static_cast<std::uint32_t>(key));
  }
};

/// sums[e] += Σ x[key, query] over the pairs with query − key = e − (keys − 1). Point t of the grid is e.
struct SumDiagonals : OneThreadEach {
  WideRows x, sums;
  Index keys, queries;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Index lag = at.t - (keys - 1);
    typename Team::Real total = 0;
    for (Index key = greater(-lag, 0); key < lesser(keys, queries - lag); ++key)
      total += team.row(x, {at.b, at.h, key})[key + lag];
    team.row(sums, {at.b, at.h})[at.t] += total;
  }
};

}  // namespace tacet::kernels
