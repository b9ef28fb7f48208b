// Backward, first half: a block owns queries, and sums dq and each row's gradients over the keys.
// The second half (backward_keys.h) computes the same weights again to sum dk and dv over the queries.
// One kernel could do both only with atomic additions, whose order, and so whose rounding, varies.
#pragma once

#include "kernels/cuda/attention/queries.h"

namespace tacet::kernels::TACET_GPU {

/// Backward holds two tiles where forward holds one, so its steps are short.
inline constexpr int backward_step = 32;

/// All that the second half needs of a query. Padding rows have one too: that of a row that sees no key.
template <class Rule>
struct alignas(16) QueryNote {
  typename Rule::Memo memo;
  float quiet_level;
  QueryFacts facts;

  // A quad reads every second note. An odd number of chunks puts those four in different banks.
  static constexpr Index used = round_up(sizeof memo, 4) + sizeof quiet_level + sizeof facts;
  char padding[(ceil_div(used + 1, 16) | 1) * 16 - used];
};

template <class Rule, class Engine>
class BackwardQueries {
 public:
  using Own = Queries<Rule, Engine, backward_step, 2>;
  using Keys = typename Own::Keys;
  using Scores = Tile<backward_step>;

  TACET_DEVICE BackwardQueries(const Job& job, const AttentionGradients& gradients)
      : own_(job), gradients_(gradients), dy_(own_.hold(1, own_.own(gradients.dy, job.call.value_width))) {}

  /// notes: [B, H, Tq rounded up to whole blocks]
  TACET_DEVICE void run(QueryNote<Rule>* notes) {
    const Attention& call = own_.call;
    float deltas[2];
    each_half([&](int half) {
      rows_[half] = Own::fresh_row();
      if (own_.exists(half)) {
        const float* saved = Access::row(call.saved, own_.at(half));
        rows_[half] = {saved[0], saved[1], saved[2]};
      }
      if constexpr (!Rule::balances) {
        deltas[half] = row_product(own_.own(gradients_.dy, call.value_width),
                                   own_.own(call.y, call.value_width), own_.share.row(half));
      }
    });
    own_.q.arrive();
    dy_.arrive();
    if constexpr (Rule::balances) balance(deltas);
    each_half([&](int half) { recall(half, deltas[half], notes); });

    Tile<Engine::output_width> dq{};
    each_loud_step([&](const Keys& keys, const Scores& dots, const Scores& s, Scores& a) {
      Scores::each([&](int half, int slot) {
        const Flow<float> flow = own_.rule.backward(dots(half, slot), s(half, slot), a(half, slot),
                                                    own_.pair(keys, half, slot), memos_[half], sums_[half]);
        a(half, slot) = flow.d_dot;
        d_shifts_[half] -= flow.d_dot;
      });
      own_.q.accumulate(dq, a, keys.scored);
    });
    own_.q.store(own_.own(gradients_.dq, call.width), dq);
    each_half([&](int half) { write_sums(half); });
  }

 private:
  /// Calls visit(keys, dots, scores, a), with a = dy·v.
  template <class Visit>
  TACET_DEVICE void each_loud_step(Visit visit) const {
    own_.sweep([&](const Keys& keys) {
      const Scores dots = own_.dots(keys), s = own_.scores(keys, dots);
      if (own_.is_silent(s, rows_)) return;
      Scores a = dy_.template times<backward_step>(keys.mixed);
      own_.drop(keys, a, own_.job.keep_gain);
      visit(keys, dots, s, a);
    });
  }

  TACET_DEVICE void balance(float (&deltas)[2]) const {
    Probe<float> sums[2] = {};
    each_loud_step([&](const Keys&, const Scores&, const Scores& s, const Scores& a) {
      Scores::each([&](int half, int slot) {
        const float slope = own_.rule.slope(s(half, slot), rows_[half]);
        sums[half] = {sums[half].first + slope * a(half, slot), sums[half].second + slope};
      });
    });
    own_.stream.restart();
    each_half([&](int half) {
      const float weighted = quad_sum(sums[half].first), total = quad_sum(sums[half].second);
      deltas[half] = total > 0 ? weighted / total : 0;
    });
  }

  TACET_DEVICE void recall(int half, float delta, QueryNote<Rule>* notes) {
    RowGradients<float> start{};
    memos_[half] = own_.rule.recall(rows_[half], delta, start);
    sums_[half] = leads_quad() ? start : RowGradients<float>{};  // the quad's four sums are added at the end
    if (!own_.share.writes()) return;
    float quiet_level = 0;
    if constexpr (Rule::has_silence) quiet_level = own_.rule.quiet_level(rows_[half]);
    const Index head = Index{own_.share.b} * own_.call.heads + own_.share.h;
    notes[head * round_up(own_.call.queries, block_rows) + own_.share.row(half)] = {memos_[half], quiet_level,
                                                                                    own_.facts[half]};
  }

  TACET_DEVICE void write_sums(int half) const {
    const auto write = [&](const WideRows& to, int column, float part) {
      if (!to) return;
      const float total = quad_sum(part);
      if (own_.share.writes() && own_.exists(half)) Access::row(to, own_.at(half))[column] = total;
    };
    write(gradients_.d_shift, 0, d_shifts_[half]);
    write(gradients_.d_query_value, 0, sums_[half].query);
    TACET_UNROLLED
    for (int i = 0; i < Rule::head_values; ++i) write(gradients_.d_head_values, i, sums_[half].head[i]);
  }

  Own own_;
  const AttentionGradients& gradients_;
  typename Engine::Held dy_;
  Row<float> rows_[2];
  typename Rule::Memo memos_[2];
  RowGradients<float> sums_[2];
  float d_shifts_[2] = {};
};

}  // namespace tacet::kernels::TACET_GPU
