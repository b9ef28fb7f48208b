// A block that owns queries while the keys stream past: what forward and the first half of backward share.
#pragma once

#include "kernels/cuda/attention/pipeline.h"
#include "kernels/cuda/attention/tile_mask.h"

namespace tacet::kernels::TACET_GPU {

/// Fetches the KeyFacts that a call needs, and the keys' rest.
template <class Mma, bool with_value, bool with_value_rest>
struct KeyFactSource {
  static constexpr int keys = Mma::stage_rows;
  static constexpr bool copies = with_value;

  /// An array for each fact, so that one load reads a fact of two neighbouring keys.
  struct alignas(16) Notes {
    float value[keys], value_rest[keys];
    std::uint32_t dropout_key[keys];
    ForKeyRest<Mma, typename Mma::StageTile> rest;

    TACET_DEVICE KeyFacts operator[](int key) const {
      return {value[key], value_rest[key], dropout_key[key]};
    }
  };
  const Attention& call;
  Index b, h;
  ForKeyRest<Mma, typename Mma::StageCopier> rest_copier;

  TACET_DEVICE KeyFactSource(const Attention& of, Index sequence, Index head, const GlobalMatrix& rest)
      : call(of), b(sequence), h(head), rest_copier(rest) {}

  template <int threads>
  TACET_DEVICE void fetch(Notes& to, int first) const {
    if constexpr (Mma::adds_key_rest) {
      if (call.k_rest) rest_copier.fetch(to.rest, first);
    }
    TACET_UNROLLED
    for (int done = 0; done < keys; done += threads) {
      if (done + thread_index() < keys) fetch_one(to, first, done + thread_index());
    }
  }
  TACET_DEVICE void fetch_one(Notes& to, int first, int own) const {
    if (call.dropout.active()) to.dropout_key[own] = DropoutMask::column_key<std::uint32_t>(first + own);
    const bool real = first + own < call.keys;
    const Index key = real ? first + own : 0;
    if (with_value && !call.key_value) to.value[own] = 1;
    if (with_value && call.key_value)
      copy_async<4>(&to.value[own], Access::row(call.key_value, {b, h, key}), real);
    if (with_value_rest)
      copy_async<4>(&to.value_rest[own], Access::row(call.key_value, {b, h, key}) + 1, real);
  }
};

/// Each warp owns `rows` rows of `matrices` matrices, of which q is the first, and takes `columns` keys a
/// step.
template <class Rule, class Mma, int rows, int columns, int matrices>
struct QueryBlock {
  using FactSource = KeyFactSource<Mma, Rule::reads_key, Rule::reads_rests>;
  using Memory =
      BlockMemory<Mma, typename FactSource::Notes, typename Mma::template GroupMemory<rows, matrices>>;
  using WarpRows = typename Mma::template WarpRows<rows>;
  using Keys = Step<Mma, typename FactSource::Notes>;
  using Scores = RegisterTile<rows, columns>;

  const Job& job;
  const Attention& call;
  const OwnRows<Mma, rows> own;
  WarpRows q;
  const typename Mma::template Pipeline<Mma, FactSource> pipeline;
  const TileMask<rows, columns, false> mask;
  const Rule rule;
  // It is 0 in a thread that has only padding. Were it the same in all lanes, the compiler might keep it in a
  // uniform register, which the tensor cores cannot read, and copy it out for every product.
  const float minus_threshold;
  QueryFacts facts[Scores::own_rows];

  /// Starts to fetch q and the first keys.
  TACET_DEVICE QueryBlock(const Job& whole, const Rule& general_rule)
      : job(whole),
        call(whole.call),
        own(whole),
        q(fetch_rows(0, by_query(call.q, call.width))),
        pipeline(Memory::stages(), keys_and_values(),
                 {call, own.b, own.h, by_key(job.key_rest(), call.width)}),
        mask(job, own.b, own.h, own.first),
        rule(call.rule_of_head<float>(general_rule, own.h)),
        minus_threshold(exists(0) ? job.minus_threshold(own.h) : 0) {
    pipeline.start();
    Scores::each_row([&](int i) {
      const Index t = own.row(i);
      facts[i] = {
          .shift = number_at(call.shift, at(i), call.queries),
          .dropout_key = call.dropout.active() ? call.dropout.row_key(call.flat_row(own.b, own.h, t)) : 0U,
          .value = Rule::reads_query ? number_at(call.query_value, at(i), call.queries) : 0,
          .value_rest =
              Rule::reads_rests ? number_at(call.query_value, {own.b, own.h, t, 1}, call.queries) : 0};
    });
  }

  TACET_DEVICE At at(int i) const { return {own.b, own.h, own.row(i)}; }
  TACET_DEVICE bool exists(int i) const { return own.row(i) < job.visibility.rows; }
  TACET_DEVICE int first_output_column() const { return own.slice * Mma::output_width; }

  /// This head's part of a tensor with a row for each query, or for each key.
  TACET_DEVICE GlobalMatrix by_query(const Rows& tensor, Index width) const {
    return job.matrix<Mma>(tensor, own.b, own.h, call.queries, width);
  }
  TACET_DEVICE GlobalMatrix by_key(const Rows& tensor, Index width) const {
    return job.matrix<Mma>(tensor, own.b, job.group.quotient(own.h), call.keys, width);
  }
  TACET_DEVICE Streams keys_and_values() const {
    return {.for_scores = by_key(call.k, call.width),
            .for_values = by_key(call.v, call.value_width),
            .maps = job.streamed,
            .b = static_cast<int>(own.b),
            .h = static_cast<int>(job.group.quotient(own.h)),
            .of_block = own.block_columns(job),
            .of_group = own.group_columns(job),
            .one_matrix = opaque(call.keys_are_values() ? 1U : 0U)};
  }
  TACET_DEVICE WarpRows fetch_rows(int place, const GlobalMatrix& matrix) const {
    return {Memory::of_group()[place], matrix, own.first, first_output_column()};
  }

  /// Skips those that the mask hides.
  template <class Visit>
  TACET_DEVICE void each_key_tile(Visit visit) const {
    pipeline.template for_each_tile<columns>(mask, visit);
  }

  TACET_DEVICE Pair<float> pair(const Keys& keys, int i, int j) const {
    const int corner = keys.first + column_of(0);
    const int along = column_of(j) - column_of(0);
    const float key_index = static_cast<float>(corner) + static_cast<float>(along);
    return make_pair<Mma>(job, rule, facts[i], keys.note(j), key_index, own.b, own.h, own.row(0) - corner,
                          8 * i - along);
  }

  /// q·k and the bias, less the threshold and the shift.
  TACET_DEVICE Scores dots(const Keys& keys) const {
    Scores products = Scores::of([&](int, int) { return minus_threshold; });
    q.add_scores(products, keys.for_scores);
    if constexpr (Mma::adds_key_rest) {
      if (call.k_rest) q.add_scores(products, keys.for_scores.with_tile(keys.notes.rest));
    }
    if (!job.shifts_products) return products;
    mask.add_bias(products, keys.first);
    if (call.shift) Scores::each([&](int i, int j) { products(i, j) -= facts[i].shift; });
    return products;
  }

  TACET_DEVICE Scores scores(const Keys& keys, const Scores& products) const {
    Scores s = Scores::of([&](int i, int j) { return rule.score(products(i, j), pair(keys, i, j)); });
    mask.hide(s, keys.first);
    return s;
  }

  /// Whether this group of warps may skip a tile, because no score in it is above its row's quiet level.
  TACET_DEVICE bool is_silent(const Scores& s, const RowState<float> (&states)[Scores::own_rows]) const {
    if constexpr (Rule::has_silence) {
      bool loud = false;
      Scores::each_row([&](int i) { loud |= s.own_max(i) > rule.quiet_level(states[i]); });
      return !Mma::any_in_group(loud);
    } else {
      return false;
    }
  }

  /// Multiplies what dropout keeps by `gain`, and clears the rest.
  TACET_DEVICE void drop(const Keys& keys, Scores& tile, float gain) const {
    if (!call.dropout.active()) return;
    Scores::each([&](int i, int j) {
      tile(i, j) = call.dropout.keeps(facts[i].dropout_key, keys.note(j).dropout_key) ? tile(i, j) * gain : 0;
    });
  }
};

}  // namespace tacet::kernels::TACET_GPU
