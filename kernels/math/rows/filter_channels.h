// A causal filter along time with taps of its own for each channel: the `conv` of vector formulas.
#pragma once

#include "kernels/math/visibility.h"

namespace tacet::kernels {

/// y[t] = Σ taps[h, n]·x[t − direction·(delay + n)], with zeros outside t's document. Direction −1 is the
/// backward pass of direction 1.
struct FilterChannels {
  WideRows x, y;
  WideRows taps;      // [H, count, width]; if absent, one tap of 1
  IntRows documents;  // optional
  Index count, delay, length, width, direction;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Document own =
        documents ? documents_of(documents, at.b)[at.t] : Document{0, static_cast<std::int32_t>(length)};
    const Index in_document = direction > 0 ? at.t + 1 - own.begin : own.end - at.t;
    const Index reach = lesser(count, in_document - delay);
    team.each(width, [&](auto c) {
      typename Team::N total = 0;
      for (Index n = 0; n < reach; ++n) {
        const auto term = c.load(team.row(x, {at.b, at.h, at.t - direction * (delay + n)}));
        total += taps ? term * c.load(team.row(taps, {0, at.h, n})) : term;
      }
      c.store(team.row(y, at), total);
    });
  }
};

/// d_taps[b, h, n] = Σ dy[t]·x[t − n] over the tokens, within documents. A team takes one tap n.
struct ChannelTapGradients {
  WideRows x, dy;
  IntRows documents;  // optional
  WideRows d_taps;    // [B, H, count, width]
  Index length, width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Document* own = documents_of(documents, at.b);
    team.each(width, [&](auto c) {
      typename Team::N total = 0;
      for (Index t = at.t; t < length; ++t) {
        if (own != nullptr && t - at.t < own[t].begin) continue;
        total += c.load(team.row(dy, {at.b, at.h, t})) * c.load(team.row(x, {at.b, at.h, t - at.t}));
      }
      c.store(team.row(d_taps, at), total);
    });
  }
};

}  // namespace tacet::kernels
