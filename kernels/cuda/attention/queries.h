// A warp that holds 16 queries while the keys stream past: what forward and the first half of backward share.
#pragma once

#include "kernels/cuda/attention/stream.h"

namespace tacet::kernels::TACET_GPU {

/// Fetches the KeyFacts that a rule reads.
template <bool with_value, bool with_time>
struct KeyNotes {
  using Note = KeyFacts;
  const Attention& call;
  Index b, h;

  template <int count>
  TACET_DEVICE void fetch(KeyFacts* to, int first) const {
    if (thread_index() >= count) return;
    KeyFacts& facts = to[thread_index()];
    const bool real = first + thread_index() < call.keys;
    const Index key = real ? first + thread_index() : 0;
    if (with_value && !call.key_value) facts.value = 1;
    if (with_value && call.key_value)
      copy_async<4>(&facts.value, Access::row(call.key_value, {b, h, key}), real);
    if (with_time && call.time) copy_async<4>(&facts.time, Access::row(call.time, {b, 0, key}), real);
  }
};

/// `count` keys make a step. The warp holds `matrices` matrices, of which q is the first.
template <class Rule, class Engine, int count, int matrices>
struct Queries {
  static constexpr bool stamped = Rule::lag_values > 0 && Engine::takes_stamps;
  using Keys = Step<Engine, KeyFacts>;
  using Scores = Tile<count>;

  struct Shared {
    typename Engine::template Desk<matrices> desks[block_warps];
    Stage<Engine, KeyFacts> stages[2];
  };
  TACET_DEVICE static Shared& shared() { return *static_cast<Shared*>(shared_memory()); }

  const Job& job;
  const Attention& call;
  const Share share;
  typename Engine::Held q;
  const Stream<Engine, KeyNotes<Rule::reads_key, stamped>> stream;
  const Sight sight;
  const Rule rule;
  QueryFacts facts[2];

  /// Starts to fetch q and the first keys.
  TACET_DEVICE explicit Queries(const Job& whole)
      : job(whole),
        call(whole.call),
        share(whole),
        q(hold(0, own(call.q, call.width))),
        stream{shared().stages,
               job.matrix<Engine>(call.k, share.b, job.group.quotient(share.h), call.keys, call.width),
               job.matrix<Engine>(call.v, share.b, job.group.quotient(share.h), call.keys, call.value_width),
               {call, share.b, share.h},
               job.band.reach(share.block_first, block_rows),
               job.band.reach(share.first, warp_rows)},
        sight(job.band, share.first, job.mask_of(share.b), call.mask.t_stride, 1),
        rule(job.rule_of<Rule>(share.h)) {
    stream.start();
    each_half([&](int half) {
      const Index t = share.row(half);
      facts[half] = {number_at(call.shift, at(half), call.queries),
                     call.dropout.active() ? call.dropout.row_key(call.dropout_row(share.b, share.h, t)) : 0U,
                     Rule::reads_query ? number_at(call.query_value, at(half), call.queries) : 0,
                     stamped ? number_at(call.time, {share.b, 0, call.place(t)}, call.keys) : 0};
    });
  }

  TACET_DEVICE At at(int half) const { return {share.b, share.h, share.row(half)}; }
  TACET_DEVICE bool exists(int half) const { return share.row(half) < job.band.rows; }
  TACET_DEVICE Matrix own(const Rows& rows, Index width) const {
    return job.matrix<Engine>(rows, share.b, share.h, call.queries, width);
  }
  TACET_DEVICE typename Engine::Held hold(int place, const Matrix& matrix) const {
    return {shared().desks[warp_index()][place], matrix, share.first, share.slice * Engine::output_width};
  }
  TACET_DEVICE static Row<float> fresh_row() {
    return {static_cast<float>(Rule::lowest_peak), 0, Rule::marks_peak ? -1.0F : 0.0F};
  }

  template <class Visit>
  TACET_DEVICE void sweep(Visit visit) const {
    stream.template sweep<count>(visit);
  }

  TACET_DEVICE Pair<float> pair(const Keys& keys, int half, int slot) const {
    const int corner = keys.first + column_of(0), along = column_of(slot) - column_of(0);
    return make_pair<Engine>(job, rule, facts[half], keys.note(slot),
                             static_cast<float>(corner) + static_cast<float>(along), share.h,
                             share.row(0) - corner, 8 * half - along);
  }

  /// q·k − shift
  TACET_DEVICE Scores dots(const Keys& keys) const {
    Scores products = q.template times<count>(keys.scored);
    if (call.shift) products.shift_rows(facts[0].shift, facts[1].shift);
    return products;
  }

  TACET_DEVICE Scores scores(const Keys& keys, const Scores& products) const {
    Scores s;
    Scores::each([&](int half, int slot) {
      s(half, slot) = rule.score(products(half, slot), pair(keys, half, slot));
    });
    sight.hide(s, keys.first);
    return s;
  }

  /// Whether the warp may skip a tile, because no score in it is above its row's quiet level.
  TACET_DEVICE bool is_silent(const Scores& s, const Row<float> (&rows)[2]) const {
    if constexpr (Rule::has_silence) {
      return !any_in_warp(s.top(0) > rule.quiet_level(rows[0]) || s.top(1) > rule.quiet_level(rows[1]));
    } else {
      return false;
    }
  }

  /// Multiplies what dropout keeps by `gain`, and clears the rest.
  TACET_DEVICE void drop(const Keys& keys, Scores& tile, float gain) const {
    if (!call.dropout.active()) return;
    Scores::each([&](int half, int slot) {
      const auto key = static_cast<std::uint32_t>(keys.first + column_of(slot));
      tile(half, slot) = call.dropout.keeps(facts[half].dropout_key, key) ? tile(half, slot) * gain : 0;
    });
  }
};

}  // namespace tacet::kernels::TACET_GPU
