// Backward, second half: a block owns keys, and sums dk and dv over the queries of every head of its group.
// Its tiles are transposed, with a key in each row, so that they too are left factors as they stand.
#pragma once

#include "kernels/cuda/attention/backward_queries.h"

namespace tacet::kernels::TACET_GPU {

/// Fetches the notes that the first half left for one head.
template <class Rule>
struct QueryNotes {
  using Note = QueryNote<Rule>;
  const Note* notes;

  template <int count>
  TACET_DEVICE void fetch(Note* to, int first) const {
    constexpr int chunks = count * sizeof(Note) / sizeof(Chunk);
    TACET_UNROLLED
    for (int done = 0; done < chunks; done += block_threads) {
      const int i = done + thread_index();
      if (i < chunks)
        copy_async<16>(reinterpret_cast<Chunk*>(to) + i, reinterpret_cast<const Chunk*>(notes + first) + i,
                       true);
    }
  }
};

template <class Rule, class Engine>
class BackwardKeys {
 public:
  using Note = QueryNote<Rule>;
  struct Shared {
    typename Engine::template Desk<2> desks[block_warps];
    Stage<Engine, Note> stages[2];
  };

  TACET_DEVICE BackwardKeys(const Job& job, const AttentionGradients& gradients)
      : job_(job),
        call_(job.call),
        gradients_(gradients),
        share_(job),
        sight_(job.band, share_.first, job.mask_of(share_.b), 1, call_.mask.t_stride),
        k_(hold(0, own(call_.k, call_.width))),
        v_(hold(1, own(call_.v, call_.value_width))) {}

  TACET_DEVICE void run(const Note* notes) {
    const unsigned group = job_.group.value;
    TACET_ROLLED
    for (unsigned h = share_.h * group; h < (share_.h + 1) * group; ++h) add_head(h, notes);
    dv_.scale_rows(job_.keep_gain, job_.keep_gain);
    k_.store(own(gradients_.dk, call_.width), dk_);
    v_.store(own(gradients_.dv, call_.value_width), dv_);
  }

 private:
  using Scores = Tile<backward_step>;
  using Askers = Step<Engine, Note>;

  /// What changes from one query head to the next.
  struct Head {
    unsigned h;
    Rule rule;
    KeyFacts facts[2];
    float d_keys[2];
  };

  TACET_DEVICE static Shared& shared() { return *static_cast<Shared*>(shared_memory()); }
  TACET_DEVICE Matrix own(const Rows& rows, Index width) const {
    return job_.matrix<Engine>(rows, share_.b, share_.h, call_.keys, width);
  }
  TACET_DEVICE typename Engine::Held hold(int place, const Matrix& matrix) const {
    return {shared().desks[warp_index()][place], matrix, share_.first, share_.slice * Engine::output_width};
  }

  TACET_DEVICE void add_head(unsigned h, const Note* notes) {
    const Stream<Engine, QueryNotes<Rule>> stream{
        shared().stages,
        job_.matrix<Engine>(call_.q, share_.b, h, call_.queries, call_.width),
        job_.matrix<Engine>(gradients_.dy, share_.b, h, call_.queries, call_.value_width),
        {notes + (Index{share_.b} * call_.heads + h) * round_up(call_.queries, block_rows)},
        job_.band.reach(share_.block_first, block_rows),
        job_.band.reach(share_.first, warp_rows)};
    stream.restart();
    Head head{h, job_.rule_of<Rule>(h), {}, {}};
    each_half([&](int half) {
      head.facts[half] = {number_at(call_.key_value, {share_.b, h, share_.row(half)}, call_.keys, 1),
                          number_at(call_.time, {share_.b, 0, share_.row(half)}, call_.keys)};
    });
    k_.arrive();  // only now, so that k and v travel together with the first queries
    v_.arrive();
    stream.template sweep<backward_step>([&](const Askers& queries) { add_step(head, queries); });
    if (!gradients_.d_key_value) return;
    each_half([&](int half) {
      const float total = quad_sum(head.d_keys[half]);
      if (share_.writes() && share_.row(half) < call_.keys)
        *Access::row(gradients_.d_key_value, {share_.b, h, share_.row(half)}) = total;
    });
  }

  TACET_DEVICE void add_step(Head& head, const Askers& queries) {
    Scores dots = k_.template times<backward_step>(queries.scored);
    if (call_.shift)
      Scores::each([&](int half, int slot) { dots(half, slot) -= queries.note(slot).facts.shift; });
    Scores s = scores(head, queries, dots);
    if (is_silent(queries, s)) return;

    Scores a = v_.template times<backward_step>(queries.mixed);
    const std::uint32_t kept = call_.dropout.active() ? drop(queries, a) : 0;
    Scores::each([&](int half, int slot) {
      RowGradients<float> unused{};  // the first half has summed these
      const Flow<float> flow =
          head.rule.backward(dots(half, slot), s(half, slot), a(half, slot), pair(head, queries, half, slot),
                             queries.note(slot).memo, unused);
      s(half, slot) = flow.weight;
      a(half, slot) = flow.d_dot;
      if constexpr (Rule::reads_key) head.d_keys[half] += flow.d_key;
    });
    if (call_.dropout.active()) s.fill_outside(kept, 0);  // the weights' gain waits for the end
    v_.accumulate(dv_, s, queries.mixed);
    k_.accumulate(dk_, a, queries.scored);
  }

  TACET_DEVICE Pair<float> pair(const Head& head, const Askers& queries, int half, int slot) const {
    return make_pair<Engine>(
        job_, head.rule, queries.note(slot).facts, head.facts[half], static_cast<float>(share_.row(half)),
        head.h, queries.first + column_of(0) - share_.row(0), column_of(slot) - column_of(0) - 8 * half);
  }

  TACET_DEVICE Scores scores(const Head& head, const Askers& queries, const Scores& dots) const {
    Scores s;
    Scores::each([&](int half, int slot) {
      s(half, slot) = head.rule.score(dots(half, slot), pair(head, queries, half, slot));
    });
    sight_.hide(s, queries.first);
    return s;
  }

  TACET_DEVICE static bool is_silent(const Askers& queries, const Scores& s) {
    if (!Rule::has_silence) return false;
    bool loud = false;
    Scores::each([&](int half, int slot) { loud |= s(half, slot) > queries.note(slot).quiet_level; });
    return !any_in_warp(loud);
  }

  /// Applies dropout to a, and returns the pattern of what it kept.
  TACET_DEVICE std::uint32_t drop(const Askers& queries, Scores& a) const {
    std::uint32_t kept = 0;
    Scores::each([&](int half, int slot) {
      const auto key = static_cast<std::uint32_t>(share_.row(half));
      const bool keeps = call_.dropout.keeps(queries.note(slot).facts.dropout_key, key);
      a(half, slot) = keeps ? a(half, slot) * job_.keep_gain : 0;
      kept |= keeps ? Scores::bit(half, slot) : 0;
    });
    return kept;
  }

  const Job& job_;
  const Attention& call_;
  const AttentionGradients& gradients_;
  const Share share_;
  const Sight sight_;
  typename Engine::Held k_, v_;
  Tile<Engine::output_width> dk_{}, dv_{};
};

}  // namespace tacet::kernels::TACET_GPU
