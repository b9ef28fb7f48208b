// What a mask, a bias and segments say about each token. These kernels are launched in the wide type.
#pragma once

#include "kernels/math/visibility.h"

namespace tacet::kernels {

/// People write masks as biases, so a bias this low hides a key, as −∞ does. But a long ALiBi slopes down
/// through the thousands and on past that. A bias with values between `steep_bias` and `hiding_bias` is taken
/// for such a slope, and hides a key only from `hiding_bias_in_slope` down.
inline constexpr double steep_bias = -1000;
inline constexpr double hiding_bias = -9000;
inline constexpr double hiding_bias_in_slope = -1e8;

/// 1 for each row of the bias that has such a value, else 0.
struct FindSlopes {
  WideRows bias, slopes;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using N = typename Team::N;
    const auto* row = team.row(bias, at);
    const auto found = team.maximum(width, [&](auto c) {
      const N added = c.load(row);
      return select(added > N(steep_bias), N(0), select(added > N(hiding_bias), N(1), N(0)));
    });
    if (team.leads()) *team.row(slopes, at) = found;
  }
};

/// The pairs that neither the mask, which is optional, nor the bias hides.
struct ShownPairs {
  ByteRows mask;
  WideRows bias;
  WideRows slopes;  // one number: the sum of what FindSlopes found
  ByteRows shown;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    const std::uint8_t* allowed = mask ? team.row(mask, at) : nullptr;
    const Real* added = team.row(bias, at);
    std::uint8_t* out = team.row(shown, at);
    const Real hiding = *team.row(slopes) > 0 ? Real(hiding_bias_in_slope) : Real(hiding_bias);
    team.each_index(width, [&](Index key) {
      out[key] = added[key] <= hiding || (allowed != nullptr && allowed[key] == 0) ? 0 : 1;
    });
  }
};

/// Gives each token its Document. A new one starts where the label changes, and at each token that is marked
/// in `starts`; either may be absent. One thread walks a sequence.
struct FindDocuments : OneThreadEach {
  LongRows labels;  // [B, 1, T, 1]
  ByteRows starts;  // [B, 1, T, 1]
  IntRows documents;
  Index length;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const auto starts_anew = [&](Index t) {
      if (starts && *team.row(starts, {at.b, 0, t}) != 0) return true;
      return labels && *team.row(labels, {at.b, 0, t}) != *team.row(labels, {at.b, 0, t - 1});
    };
    Document* found = documents_of(documents, at.b);
    std::int32_t begin = 0;
    for (std::int32_t end = 1; end <= length; ++end) {
      if (end < length && !starts_anew(end)) continue;
      for (std::int32_t t = begin; t < end; ++t) found[t] = {begin, end};
      begin = end;
    }
  }
};

/// A mask in which only the pairs inside a document count. Causality and windows play no part here.
struct MaskInDocuments : OneThreadEach {
  ByteRows mask;      // [B, heads, queries, keys]
  IntRows documents;  // optional
  Index heads, queries, keys;

  TACET_INLINE Visibility<Index> pairs() const { return visibility_of(queries, keys, false, 0); }

  /// Whether test(row) holds for any row of the mask in this key's document. The search starts at the key's
  /// own query, where it nearly always ends.
  template <class Test>
  TACET_INLINE bool any_row(At key, Test test) const {
    const Span<Index> rows = pairs().transposed().reach(key.t, 1, documents_of(documents, key.b));
    Index query = clamp(key.t - (keys - queries), rows.begin, rows.end);
    for (Index left = rows.end - rows.begin; left > 0; --left, ++query) {
      if (query == rows.end) query = rows.begin;
      for (Index h = 0; h < heads; ++h) {
        if (test(At{key.b, h, query})) return true;
      }
    }
    return false;
  }
};

/// A key that no query sees is padding.
struct FindPadding : MaskInDocuments {
  ByteRows padding;  // [B, 1, Tk, 1]

  template <class Team>
  TACET_INLINE void operator()(Team team, At key) const {
    const bool is_seen = any_row(key, [&](At row) { return team.row(mask, row)[key.t] != 0; });
    *team.row(padding, key) = is_seen ? 0 : 1;
  }
};

/// From the first key that a row of the mask shows to its last.
struct FindExtents : MaskInDocuments {
  IntRows extents;  // [B, heads, queries, 2]

  template <class Team>
  TACET_INLINE void operator()(Team team, At row) const {
    const std::uint8_t* shown = team.row(mask, row);
    Span<Index> seen = pairs().reach(row.t, 1, documents_of(documents, row.b));
    while (seen.begin < seen.end && shown[seen.begin] == 0) ++seen.begin;
    while (seen.begin < seen.end && shown[seen.end - 1] == 0) --seen.end;
    team.row(extents, row)[0] = static_cast<std::int32_t>(seen.begin);
    team.row(extents, row)[1] = static_cast<std::int32_t>(seen.end);
  }
};

/// A token starts a document unless some query sees keys both before it and from it on.
struct FindStarts : MaskInDocuments {
  IntRows extents;
  ByteRows starts;  // [B, 1, Tk, 1]

  template <class Team>
  TACET_INLINE void operator()(Team team, At key) const {
    const bool is_bridged = any_row(key, [&](At row) {
      const std::int32_t* extent = team.row(extents, row);
      return extent[0] < key.t && key.t < extent[1];
    });
    *team.row(starts, key) = is_bridged ? 0 : 1;
  }
};

}  // namespace tacet::kernels
