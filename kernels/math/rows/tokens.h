// The two ends of a language model: looking tokens up, and scoring guesses of them.
#pragma once

#include "kernels/math/rows.h"
#include "kernels/math/rule.h"

namespace tacet::kernels {

/// y = table[id], or zeros for an id outside the table.
struct Lookup {
  IntRows ids;
  Rows table, y;
  Index table_rows, width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Index id = *team.row(ids, at);
    const auto* from = id >= 0 && id < table_rows ? team.row(table, {0, 0, id}) : nullptr;
    auto* to = team.row(y, at);
    team.each(width, [&](auto c) { c.store(to, from ? c.load(from) : typename Team::N(0)); });
  }
};

/// loss = ln Σ e^logit − logit[target];   d_logits = weight·(softmax − one-hot), if asked for.
/// `d_logits` may be `logits` itself. A target outside the row gives no loss and no gradient.
struct CrossEntropy {
  Rows logits, d_logits;
  IntRows targets;
  WideRows loss, weight;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    using N = typename Team::N;
    const auto* row = team.row(logits, at);
    const Index target = *team.row(targets, at);
    const bool scored = target >= 0 && target < width;
    const Real row_max = team.maximum(width, [&](auto c) { return c.load(row); });
    const Real row_sum = team.sum(width, [&](auto c) { return exp(c.load(row) - row_max); });
    if (team.leads()) *team.row(loss, at) = scored ? log(row_sum) + (row_max - Real(row[target])) : 0;
    if (!d_logits) return;
    team.sync();  // the target's logit is read before anyone overwrites it
    const Real scale = scored ? *team.row(weight, at) : 0, normaliser = scale / row_sum;
    auto* out = team.row(d_logits, at);
    team.each(width, [&](auto c) {
      c.store(out,
              exp(c.load(row) - row_max) * normaliser - select(c.index() == Real(target), N(scale), N(0)));
    });
  }
};

/// The same loss after the output layer has run as attention (ops/output_attention.h), which leaves each
/// token's RowState in `saved`. An unscored token gets a log-sum so high that it has no weight in any
/// gradient.
struct ScoreGuess {
  Rows x, classes;
  IntRows targets;
  WideRows saved, loss, is_scored, log_sum;
  Index class_count, width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using Real = typename Team::Real;
    const Index target = *team.row(targets, at);
    const bool scored = target >= 0 && target < class_count;
    const auto* right = team.row(classes, {0, 0, scored ? target : 0});
    const Real logit = team.sum(width, [&](auto c) { return c.load(team.row(x, at)) * c.load(right); });
    if (!team.leads()) return;
    const Real* state = team.row(saved, at);  // whose maximum is in bits
    const Real logsumexp = state[stored_max] * Real(ln_2) + log(state[stored_sum]);
    *team.row(loss, at) = scored ? logsumexp - logit : 0;
    *team.row(is_scored, at) = scored ? 1 : 0;
    *team.row(log_sum, at) = scored ? logsumexp : Real(1e30);
  }
};

/// dx = weight·(guess − classes[target]), and d_target = −weight·x, which the target's class receives.
struct ScoreGuessBackward {
  Rows x, classes, guess, dx;
  IntRows targets;
  WideRows weight, d_target;
  Index class_count, width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Index target = *team.row(targets, at);
    const bool scored = target >= 0 && target < class_count;
    const auto* right = team.row(classes, {0, 0, scored ? target : 0});
    const typename Team::Real scale = scored ? *team.row(weight) : 0;
    team.each(width, [&](auto c) {
      c.store(team.row(dx, at), (c.load(team.row(guess, at)) - c.load(right)) * scale);
      c.store(team.row(d_target, at), c.load(team.row(x, at)) * -scale);
    });
  }
};

/// y = factor·x, in the wide type.
struct Widen {
  Rows x;
  WideRows factor, y;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    team.each(width, [&](auto c) { c.store(team.row(y, at), c.load(team.row(x, at)) * *team.row(factor)); });
  }
};

}  // namespace tacet::kernels
