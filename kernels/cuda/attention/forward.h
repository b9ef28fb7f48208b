// Fused attention on the GPU, forward. It is the tiling of FlashAttention-2 (Dao, arXiv 2307.08691), with a
// rule (kernels/math/rule.h) in the place of the online softmax.
#pragma once

#include "kernels/cuda/attention/query_block.h"

namespace tacet::kernels::TACET_GPU {

template <class Rule, class Mma>
class Forward {
 public:
  /// A warp takes 32 rows if it can, because each load of a key or a value then serves twice as many
  /// products. A rule that searches, or reads a table of lags, needs so many registers that it takes only 16.
  static constexpr int rows = Rule::searches || Rule::lag_values > 0 ? 16 : Mma::most_warp_rows;
  static constexpr int columns = Rule::lag_values > 0 ? 32 : Mma::stage_rows;
  using Block = QueryBlock<Rule, Mma, rows, columns, 1>;

  TACET_DEVICE Forward(const Job& job, const Rule& rule) : block_(job, rule) {
    Scores::each_row([&](int i) { states_[i] = first_row_state<Rule, float>(); });
  }

  TACET_DEVICE void run() {
    block_.q.wait();
    Output y = first_output();
    if constexpr (Rule::searches) search(y);
    block_.each_key_tile([&](const Keys& keys) {
      const Scores dots = block_.dots(keys);       // Q·Kᵀ − τ
      const Scores s = block_.scores(keys, dots);  // S, masked
      const bool silent = block_.is_silent(s, states_);
      if constexpr (Rule::rescales) raise_row_max(keys, s, y);  // also rescales the sums so far
      if (silent) return;
      Scores p = weigh(keys, dots, s);          // P = the rule's term of each score; adds to row_sum
      block_.drop(keys, p, 1);                  // dropout; `finish` divides by 1 − rate
      block_.q.add_mix(y, p, keys.for_values);  // Y += P·V
      if constexpr (Rule::needs_exact_delta && Mma::only_bf16) {
        if (block_.call.y_rest) block_.q.add_mix(y, lost_in_rounding(p), keys.for_values);
      } else if constexpr (Rule::needs_exact_delta && Mma::rounds_to_f16) {
        block_.q.add_mix(y, Mma::lost_in_rounding(p), keys.for_values);
      }
    });
    Scores::each_row([&](int i) { states_[i].row_sum = quad_sum(states_[i].row_sum); });
    if (block_.job.partial_rows != nullptr) return write_partial_rows(y);
    finish(y);
  }

 private:
  using Keys = typename Block::Keys;
  using Scores = typename Block::Scores;
  using Output = RegisterTile<rows, Mma::output_width>;

  template <class Tile>
  TACET_DEVICE static Tile lost_in_rounding(const Tile& tile) {
    return Tile::of([&](int i, int j) {
      const std::uint32_t both =
          pack_bf16(tile(i, j & ~1), tile(i, j | 1));  // far quicker than one at a time
      return tile(i, j) - (j % 2 == 0 ? low_bf16(both) : high_bf16(both));
    });
  }

  TACET_DEVICE Output first_output() const {
    const Attention& call = block_.call;
    if (!Rule::has_output_bias || !call.output_bias || block_.own.split > 0) return {};
    return Output::of([&](int, int j) {
      const int column = block_.first_output_column() + column_of(j);
      return column < call.value_width ? Access::row(call.output_bias)[column] : 0;
    });
  }

  /// After the first tiles a row's maximum seldom rises, so the warp first votes on whether any has.
  TACET_DEVICE void raise_row_max(const Keys& keys, const Scores& s, Output& y) {
    bool rises = false;
    Scores::each_row([&](int i) { rises |= s.own_max(i) > states_[i].row_max; });
    if (!any_in_warp(rises)) return;
    Scores::each_row([&](int i) {
      RowState<float>& state = states_[i];
      const float tile_max = quad_max(s.own_max(i));
      if constexpr (Rule::tracks_argmax) {
        const float place = static_cast<float>(keys.first) + s.find_in_row(i, tile_max);
        if (tile_max > state.row_max) state.argmax = place;
      }
      if constexpr (Rule::rescales) {
        const float factor = tile_max > state.row_max ? block_.rule.rescale(state.row_max, tile_max) : 1;
        state.row_sum *= factor;
        y.scale_row(i, factor);
      }
      state.row_max = max(state.row_max, tile_max);
    });
  }

  /// Each thread adds up its own columns, and the quad joins those sums at the end.
  TACET_DEVICE Scores weigh(const Keys& keys, const Scores& dots, const Scores& s) {
    const Scores p = Scores::of([&](int i, int j) {
      Pair<float> pair = block_.pair(keys, i, j);
      pair.product = dots(i, j);
      const Term<float> term = block_.rule.term(s(i, j), pair, states_[i]);
      states_[i].row_sum += term.summand;
      return term.weight;
    });
    Scores::each_row([&](int i) { settle(states_[i].row_sum); });
    return p;
  }

  /// Each pass computes the scores again, because keeping them would take memory for Tq × Tk numbers.
  TACET_DEVICE void search(Output& y) {
    block_.each_key_tile(
        [&](const Keys& keys) { raise_row_max(keys, block_.scores(keys, block_.dots(keys)), y); });
    block_.pipeline.restart();
    static_assert(Scores::own_rows == 2);
    float pending[] = {1, 1};
    bool warp_pending = true;
    TACET_ROLLED
    for (int pass = 0; pass < Rule::most_passes; ++pass) {
      SearchSums<float> sums[Scores::own_rows] = {};
      block_.each_key_tile([&](const Keys& keys) {
        if (warp_pending) search_terms(keys, sums);
      });
      if (warp_pending) {
        Scores::each_row([&](int i) {
          const SearchSums<float> whole{quad_sum(sums[i].weighted), quad_sum(sums[i].weights)};
          pending[i] = block_.rule.refine(states_[i], whole, pending[i]);
        });
        warp_pending = any_in_warp(pending[0] > 0 || pending[1] > 0);
      }
      // The warps fetch keys together, so they stop together. The vote is also the barrier of `restart`.
      const bool again = any_in_block(warp_pending);
      block_.pipeline.start();
      if (!again) break;
    }
  }

  TACET_DEVICE void search_terms(const Keys& keys, SearchSums<float> (&sums)[Scores::own_rows]) const {
    const Scores s = block_.scores(keys, block_.dots(keys));
    Scores::each([&](int i, int j) {
      const SearchSums<float> part = block_.rule.search_terms(s(i, j), block_.pair(keys, i, j), states_[i]);
      sums[i].weighted += part.weighted;
      sums[i].weights += part.weights;
    });
  }

  TACET_DEVICE void finish(Output& y) {
    const Attention& call = block_.call;
    Scores::each_row([&](int i) {
      if (call.saved && block_.own.writes() && block_.exists(i))
        store_row_state<Rule>(Access::row(call.saved, block_.at(i)), states_[i]);
      y.scale_row(i, block_.job.dropout_gain * block_.rule.finish(states_[i]));
    });
    Block::Memory::take_back();
    // It stores y, and then what the rounding of y lost. As a loop, the long code of `store` appears only
    // once.
    TACET_ROLLED
    for (int half = 0; half < (call.y_rest ? 2 : 1); ++half) {
      block_.q.store(block_.by_query(half == 0 ? call.y : call.y_rest, call.value_width), y);
      y = lost_in_rounding(y);
    }
  }

  /// The block has seen only some of the keys; see merge.h.
  TACET_DEVICE void write_partial_rows(const Output& y) const {
    const auto width = static_cast<int>(block_.call.value_width);
    Scores::each_row([&](int i) {
      if (!block_.exists(i)) return;
      float* row = block_.job.partial_row(block_.at(i), block_.own.split);
      if (block_.own.writes()) store_row_state<Rule>(row + width, states_[i]);
      TACET_UNROLLED
      for (int j = 0; j < Output::own_columns; ++j) {
        const int column = block_.first_output_column() + column_of(j);
        if (column < width) row[column] = y(i, j);
      }
    });
  }

  Block block_;
  RowState<float> states_[Scores::own_rows];
};

}  // namespace tacet::kernels::TACET_GPU
