// Backward, second half: a block owns keys, and sums dk and dv over the queries of every head of its group.
// Its tiles are transposed, with a key in each row. They can then be the left factors of dk and dv without
// moving between lanes, just as forward's weights are the left factor of y.
#pragma once

#include "kernels/cuda/attention/backward_queries.h"

namespace tacet::kernels::TACET_GPU {

/// Fetches the notes that the first half left for one head.
template <class Note, int queries>
struct QueryNoteSource {
  using Notes = Note[queries];
  static constexpr bool copies = true;
  const Note* notes;

  template <int threads>
  TACET_DEVICE void fetch(Notes& to, int first) const {
    constexpr int chunks = queries * sizeof(Note) / sizeof(Chunk);
    TACET_UNROLLED
    for (int done = 0; done < chunks; done += threads) {
      const int own = done + thread_index();
      if (own >= chunks) break;
      copy_async<16>(reinterpret_cast<Chunk*>(to) + own, reinterpret_cast<const Chunk*>(notes + first) + own,
                     true);
    }
  }
};

template <class Rule, class Mma>
class BackwardKeys {
 public:
  static constexpr int columns = Mma::least_columns;  // two sums, dk and dv, leave room for no more
  using Note = QueryNote<Rule>;
  using NoteSource = QueryNoteSource<Note, Mma::stage_rows>;
  static constexpr int matrices = Mma::adds_key_rest ? 3 : 2;  // k, v, and k's rest
  using Memory = BlockMemory<Mma, typename NoteSource::Notes,
                             typename Mma::template GroupMemory<backward_rows, matrices>>;

  TACET_DEVICE BackwardKeys(const Job& job, const AttentionGradients& gradients)
      : job_(job),
        call_(job.call),
        gradients_(gradients),
        own_(job),
        k_(fetch_rows(0, by_key(call_.k, call_.width))),
        v_(fetch_rows(1, by_key(call_.v, call_.value_width))),
        k_rest_(fetch_key_rest()) {}

  TACET_DEVICE void run(const Rule& rule, const Note* notes) {
    const unsigned first_head = own_.h * job_.group.value;
    TACET_ROLLED
    for (unsigned h = first_head; h < first_head + job_.group.value; ++h) {
      const Pipeline pipeline(Memory::stages(), queries_of(h), {notes_of_head(notes, call_, own_.b, h)});
      if (h == first_head) {
        pipeline.start();
      } else {
        pipeline.restart();
      }
      Head head = start_head(rule, h);
      if (h == first_head) {  // only now, so that k and v travel together with the first queries
        k_.wait();
        v_.wait();
        if constexpr (Mma::adds_key_rest) k_rest_.wait();
      }
      pipeline.template for_each_tile<columns>(head.mask,
                                               [&](const Queries& queries) { add_tile(head, queries); });
      write_key_sums(head);
    }
    Memory::take_back();
    k_.store(by_key(gradients_.dk, call_.width), dk_);
    v_.store(by_key(gradients_.dv, call_.value_width), dv_);
  }

 private:
  using Scores = RegisterTile<backward_rows, columns>;
  using Queries = Step<Mma, typename NoteSource::Notes>;
  using Pipeline = typename Mma::template Pipeline<Mma, NoteSource>;
  using WarpRows = typename Mma::template WarpRows<backward_rows>;

  /// What changes from one query head to the next.
  struct Head {
    unsigned h;
    Rule rule;
    TileMask<backward_rows, columns, true> mask;
    float minus_threshold;
    KeyFacts facts[Scores::own_rows];
    float d_keys[Scores::own_rows];
  };

  TACET_DEVICE GlobalMatrix by_key(const Rows& tensor, Index width) const {
    return job_.matrix<Mma>(tensor, own_.b, own_.h, call_.keys, width);
  }
  TACET_DEVICE Streams queries_of(unsigned h) const {
    return {.for_scores = job_.matrix<Mma>(call_.q, own_.b, h, call_.queries, call_.width),
            .for_values = job_.matrix<Mma>(gradients_.dy, own_.b, h, call_.queries, call_.value_width),
            .maps = job_.streamed,
            .b = static_cast<int>(own_.b),
            .h = static_cast<int>(h),
            .of_block = own_.block_columns(job_),
            .of_group = own_.group_columns(job_),
            .one_matrix = 0};
  }
  TACET_DEVICE WarpRows fetch_rows(int place, const GlobalMatrix& matrix) const {
    return {Memory::of_group()[place], matrix, own_.first, own_.slice * Mma::output_width};
  }
  TACET_DEVICE ForKeyRest<Mma, WarpRows> fetch_key_rest() const {
    if constexpr (Mma::adds_key_rest) {
      return fetch_rows(2, by_key(job_.key_rest(), call_.width));
    } else {
      return Nothing();
    }
  }

  TACET_DEVICE Head start_head(const Rule& rule, unsigned h) const {
    Head head{
        h, call_.rule_of_head<float>(rule, h), {job_, own_.b, h, own_.first}, job_.minus_threshold(h), {},
        {}};
    Scores::each_row([&](int i) {
      const int t = own_.row(i);
      head.facts[i] = {
          .value = number_at(call_.key_value, {own_.b, h, t}, call_.keys, 1),
          .value_rest = Rule::reads_rests ? number_at(call_.key_value, {own_.b, h, t, 1}, call_.keys) : 0,
          .dropout_key = DropoutMask::column_key<std::uint32_t>(t)};
    });
    return head;
  }

  TACET_DEVICE void add_tile(Head& head, const Queries& queries) {
    Scores a;
    if constexpr (Mma::is_asynchronous) v_.start_scores(a, queries.for_values, false);
    Scores dots = Scores::of([&](int, int) { return head.minus_threshold; });
    k_.add_scores(dots, queries.for_scores);
    if constexpr (Mma::is_asynchronous) Mma::settle_all(a);
    if constexpr (Mma::adds_key_rest) {
      if (call_.k_rest) k_rest_.add_scores(dots, queries.for_scores);
    }
    if (job_.shifts_products) {
      head.mask.add_bias(dots, queries.first);
      if (call_.shift) Scores::each([&](int i, int j) { dots(i, j) -= queries.note(j).facts.shift; });
    }
    Scores s =
        Scores::of([&](int i, int j) { return head.rule.score(dots(i, j), pair(head, queries, i, j)); });
    head.mask.hide(s, queries.first);
    if (is_silent(queries, s)) return;

    if constexpr (!Mma::is_asynchronous) v_.add_scores(a = {}, queries.for_values);

    Scores weights;
    Scores d_dots;
    const auto differentiate = [&](int i, int j, float dropout_factor) {
      RowGradients<float> unused{};  // the first half has summed these
      const PairGradient<float> gradient =
          head.rule.backward(dots(i, j), s(i, j), a(i, j) * dropout_factor, pair(head, queries, i, j),
                             queries.note(j).saved, unused);
      weights(i, j) = gradient.weight * dropout_factor;
      d_dots(i, j) = gradient.d_dot;
      if constexpr (Rule::reads_key) head.d_keys[i] += gradient.d_key;
    };
    if (call_.dropout.active()) {
      Scores::each([&](int i, int j) { differentiate(i, j, dropout_factor(head, queries, i, j)); });
    } else {
      Scores::each([&](int i, int j) { differentiate(i, j, 1); });
    }
    v_.add_mix(dv_, weights, queries.for_values);
    k_.add_mix(dk_, d_dots, queries.for_scores);
  }

  TACET_DEVICE Pair<float> pair(const Head& head, const Queries& queries, int i, int j) const {
    const int lag = queries.first + column_of(0) - own_.row(0);
    return make_pair<Mma>(job_, head.rule, queries.note(j).facts, head.facts[i],
                          static_cast<float>(own_.row(i)), own_.b, head.h, lag,
                          column_of(j) - column_of(0) - 8 * i);
  }

  TACET_DEVICE static bool is_silent(const Queries& queries, const Scores& s) {
    if (!Rule::has_silence) return false;
    bool loud = false;
    Scores::each([&](int i, int j) { loud |= s(i, j) > queries.note(j).quiet_level; });
    return !Mma::any_in_group(loud);
  }

  TACET_DEVICE float dropout_factor(const Head& head, const Queries& queries, int i, int j) const {
    const bool kept = call_.dropout.keeps(queries.note(j).facts.dropout_key, head.facts[i].dropout_key);
    return kept ? job_.dropout_gain : 0;
  }

  TACET_DEVICE void write_key_sums(const Head& head) const {
    if (!gradients_.d_key_value) return;
    Scores::each_row([&](int i) {
      const float total = quad_sum(head.d_keys[i]);
      if (own_.writes() && own_.row(i) < call_.keys)
        *Access::row(gradients_.d_key_value, {own_.b, head.h, own_.row(i)}) = total;
    });
  }

  const Job& job_;
  const Attention& call_;
  const AttentionGradients& gradients_;
  const OwnRows<Mma, backward_rows> own_;
  WarpRows k_, v_;
  ForKeyRest<Mma, WarpRows> k_rest_;
  RegisterTile<backward_rows, Mma::output_width> dk_{}, dv_{};
};

}  // namespace tacet::kernels::TACET_GPU
