// Backward, first half: a block owns queries, and sums dq and each row's gradients over the keys.
// The second half (backward_keys.h) computes the same weights again to sum dk and dv over the queries.
// One kernel could do both only with atomic additions, whose order, and so whose rounding, varies.
#pragma once

#include "kernels/cuda/attention/query_block.h"

namespace tacet::kernels::TACET_GPU {

/// Backward holds two tiles where forward holds one, so they have half the rows.
inline constexpr int backward_rows = 16;

/// All that the second half needs of a query. Padding rows have one too: that of a row that sees no key.
template <class Rule>
struct alignas(16) QueryNote {
  typename Rule::BackwardState saved;
  float quiet_level;
  QueryFacts facts;

  // A quad reads every second note. An odd number of chunks puts those four in different banks.
  static constexpr Index used = round_up(sizeof saved, 4) + sizeof quiet_level + sizeof facts;
  char padding[(ceil_div(used + 1, 16) | 1) * 16 - used];
};

/// The notes of one head, in [B, H, Tq padded].
template <class Note>
TACET_DEVICE Note* notes_of_head(Note* notes, const Attention& call, Index b, Index h) {
  return notes + (b * call.heads + h) * round_up(call.queries, padding_rows);
}

template <class Rule, class Mma>
class BackwardQueries {
 public:
  /// A whole stage at a time, unless the rule needs the registers for numbers of its own.
  static constexpr int columns = Rule::reads_key || Rule::balances ? Mma::least_columns : Mma::stage_rows;
  using Block = QueryBlock<Rule, Mma, backward_rows, columns, 2>;

  TACET_DEVICE BackwardQueries(const Job& job, const Rule& rule, const AttentionGradients& gradients)
      : block_(job, rule),
        gradients_(gradients),
        dy_(block_.fetch_rows(1, block_.by_query(gradients.dy, job.call.value_width))) {}

  TACET_DEVICE void run(QueryNote<Rule>* notes) {
    const Attention& call = block_.call;
    float deltas[own_rows] = {};
    Scores::each_row([&](int i) {
      const bool has_state = call.saved && block_.exists(i);
      states_[i] = has_state ? load_row_state<Rule>(Access::row(call.saved, block_.at(i)))
                             : first_row_state<Rule, float>();
    });
    if constexpr (reads_output<Rule>) find_deltas(deltas);
    block_.q.wait();
    dy_.wait();
    if constexpr (Rule::balances) balance(deltas);
    Scores::each_row([&](int i) { prepare(i, deltas[i], notes); });

    RegisterTile<backward_rows, Mma::output_width> dq{};
    each_loud_tile([&](const Keys& keys, const Scores& dots, const Scores& s, const Scores& a) {
      const Scores d_dots = Scores::of([&](int i, int j) {
        const Pair<float> pair = block_.pair(keys, i, j);
        const float d_dot =
            block_.rule.backward(dots(i, j), s(i, j), a(i, j), pair, saved_[i], sums_[i]).d_dot;
        d_shifts_[i] -= d_dot;
        return d_dot;
      });
      if (gradients_.d_biased && block_.own.slice == 0)
        block_.mask.place(keys.first).store(gradients_.d_biased, d_dots);
      block_.q.add_mix(dq, d_dots, keys.for_scores);
    });
    Block::Memory::take_back();
    block_.q.store(block_.by_query(gradients_.dq, call.width), dq);
    Scores::each_row([&](int i) { write_sums(i); });
  }

 private:
  using Keys = typename Block::Keys;
  using Scores = typename Block::Scores;
  static constexpr int own_rows = Scores::own_rows;

  /// Δ = dy·y
  TACET_DEVICE void find_deltas(float (&deltas)[own_rows]) const {
    const Attention& call = block_.call;
    const GlobalMatrix dy = block_.by_query(gradients_.dy, call.value_width);
    const GlobalMatrix y = block_.by_query(call.y, call.value_width);
    const GlobalMatrix rest = block_.by_query(call.y_rest ? call.y_rest : call.y, call.value_width);
    if constexpr (Mma::rounds_to_f16) {
      Scores::each_row([&](int i) { deltas[i] = Mma::delta(dy, y, block_.own.row(i)); });
    } else if (Mma::only_bf16 && dy.moves_in_chunks() && y.moves_in_chunks() && rest.moves_in_chunks()) {
      // With no branch or loop between them, all the loads wait for memory together.
      Scores::each_row([&](int i) {
        const float of_y = product_by_chunks<Mma::output_width>(dy, y, block_.own.row(i));
        const float of_rest = product_by_chunks<Mma::output_width>(dy, rest, block_.own.row(i));
        deltas[i] = call.y_rest ? of_y + of_rest : of_y;
      });
      Scores::each_row([&](int i) { deltas[i] = quad_sum(deltas[i]); });
    } else {
      Scores::each_row([&](int i) {
        deltas[i] = product_by_elements(dy, y, block_.own.row(i));
        if (call.y_rest) deltas[i] += product_by_elements(dy, rest, block_.own.row(i));
      });
    }
  }

  /// Calls visit(keys, dots, scores, a), with a = dy·v.
  template <class Visit>
  TACET_DEVICE void each_loud_tile(Visit visit) const {
    block_.each_key_tile([&](const Keys& keys) {
      Scores a;
      // Products that need not wait for each other start together, though a silent tile wastes this one.
      if constexpr (Mma::is_asynchronous) dy_.start_scores(a, keys.for_values, false);
      const Scores dots = block_.dots(keys);
      if constexpr (Mma::is_asynchronous) Mma::settle_all(a);
      const Scores s = block_.scores(keys, dots);
      if (block_.is_silent(s, states_)) return;
      if constexpr (!Mma::is_asynchronous) dy_.add_scores(a = {}, keys.for_values);
      block_.drop(keys, a, block_.job.dropout_gain);
      visit(keys, dots, s, a);
    });
  }

  TACET_DEVICE void balance(float (&deltas)[own_rows]) const {
    SearchSums<float> sums[own_rows] = {};
    each_loud_tile([&](const Keys&, const Scores&, const Scores& s, const Scores& a) {
      Scores::each([&](int i, int j) {
        const float slope = block_.rule.slope(s(i, j), states_[i]);
        sums[i].weighted += slope * a(i, j);
        sums[i].weights += slope;
      });
    });
    block_.pipeline.restart();
    Scores::each_row([&](int i) {
      const float weighted = quad_sum(sums[i].weighted);
      const float total = quad_sum(sums[i].weights);
      deltas[i] = total > 0 ? weighted / total : 0;
    });
  }

  TACET_DEVICE void prepare(int i, float delta, QueryNote<Rule>* notes) {
    RowGradients<float> start{};
    saved_[i] = block_.rule.prepare_backward(states_[i], delta, start);
    sums_[i] = leads_quad() ? start : RowGradients<float>{};  // the quad's four sums are added at the end
    if (!block_.own.writes() || block_.own.row(i) >= round_up(block_.call.queries, padding_rows)) return;
    float quiet_level = 0;
    if constexpr (Rule::has_silence) quiet_level = block_.rule.quiet_level(states_[i]);
    notes_of_head(notes, block_.call, block_.own.b, block_.own.h)[block_.own.row(i)] = {
        saved_[i], quiet_level, block_.facts[i]};
  }

  TACET_DEVICE void write_sums(int i) const {
    const auto write = [&](const WideRows& to, int column, float part) {
      if (!to) return;
      const float total = quad_sum(part);
      if (block_.own.writes() && block_.exists(i)) Access::row(to, block_.at(i))[column] = total;
    };
    write(gradients_.d_shift, 0, d_shifts_[i]);
    write(gradients_.d_query_value, 0, sums_[i].query);
    TACET_UNROLLED
    for (int n = 0; n < Rule::head_values; ++n) write(gradients_.d_head_values, n, sums_[i].head[n]);
  }

  Block block_;
  const AttentionGradients& gradients_;
  typename Block::WarpRows dy_;
  RowState<float> states_[own_rows];
  typename Rule::BackwardState saved_[own_rows];
  RowGradients<float> sums_[own_rows];
  float d_shifts_[own_rows] = {};
};

}  // namespace tacet::kernels::TACET_GPU
