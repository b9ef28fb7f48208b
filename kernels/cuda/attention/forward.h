// Fused attention on the GPU, forward: the skeleton that kernels/math/rule.h describes.
#pragma once

#include "kernels/cuda/attention/queries.h"

namespace tacet::kernels::TACET_GPU {

template <class Rule, class Engine>
class Forward {
 public:
  /// A long step spreads the cost of the peak over more keys. Lag values need those registers themselves.
  static constexpr int count = Rule::lag_values > 0 ? 32 : Engine::panel_rows;
  using Own = Queries<Rule, Engine, count, 1>;
  using Keys = typename Own::Keys;
  using Scores = Tile<count>;

  TACET_DEVICE explicit Forward(const Job& job) : own_(job), rows_{Own::fresh_row(), Own::fresh_row()} {}

  TACET_DEVICE void run() {
    own_.q.arrive();
    if constexpr (Rule::searches) search();
    Output y{};
    own_.sweep([&](const Keys& keys) {
      Scores tile = own_.scores(keys, own_.dots(keys));
      const bool silent = own_.is_silent(tile, rows_);
      if constexpr (!Rule::searches) raise_peaks(keys, tile, &y);
      if (silent) return;
      Scores::each([&](int half, int slot) {
        const Term<float> term = own_.rule.term(tile(half, slot), own_.pair(keys, half, slot), rows_[half]);
        tile(half, slot) = term.weight;
        rows_[half].total += term.mass;  // of this thread's slots; the quad adds up at the end
      });
      each_half([&](int half) { settle(rows_[half].total); });
      own_.drop(keys, tile, 1);  // its gain waits for the end too
      own_.q.accumulate(y, tile, keys.mixed);
    });
    finish(y);
  }

 private:
  using Output = Tile<Engine::output_width>;

  /// Far along a row its peak seldom rises, and the warp then pays only for the maximum and a vote.
  TACET_DEVICE void raise_peaks(const Keys& keys, const Scores& s, Output* y) {
    const float own_tops[2] = {s.top(0), s.top(1)};
    if (!any_in_warp(own_tops[0] > rows_[0].peak || own_tops[1] > rows_[1].peak)) return;
    float factors[2];
    each_half([&](int half) {
      Row<float>& row = rows_[half];
      const float top = quad_max(own_tops[half]);
      if constexpr (Rule::marks_peak) {
        const float place = static_cast<float>(keys.first) + first_column_with(s, half, top);
        row.mark = top > row.peak ? place : row.mark;
      }
      factors[half] = y != nullptr && top > row.peak ? own_.rule.rescale(row.peak, top) : 1;
      row.total *= factors[half];
      row.peak = max(row.peak, top);
    });
    if (y != nullptr) y->scale_rows(factors[0], factors[1]);
  }

  TACET_DEVICE static float first_column_with(const Scores& s, int half, float top) {
    float along = count;
    TACET_UNROLLED
    for (int slot = Scores::slots - 1; slot >= 0; --slot)
      along = s(half, slot) == top ? static_cast<float>(column_of(slot) - column_of(0)) : along;
    return -quad_max(-along - static_cast<float>(column_of(0)));
  }

  /// Memory for whole rows of scores would be quadratic, so each pass computes them again.
  TACET_DEVICE void search() {
    own_.sweep([&](const Keys& keys) { raise_peaks(keys, own_.scores(keys, own_.dots(keys)), nullptr); });
    own_.stream.restart();
    float pending[2] = {1, 1};
    bool warp_pending = true;
    TACET_ROLLED
    for (int pass = 0; pass < Rule::most_passes; ++pass) {
      Probe<float> sums[2] = {};
      own_.sweep([&](const Keys& keys) {
        if (warp_pending) probe(keys, sums);
      });
      if (warp_pending) {
        each_half([&](int half) {
          const Probe<float> whole{quad_sum(sums[half].first), quad_sum(sums[half].second)};
          pending[half] = own_.rule.refine(rows_[half], whole, pending[half]);
        });
        warp_pending = any_in_warp(pending[0] > 0 || pending[1] > 0);
      }
      // The warps fetch keys together, so they stop together. The vote is also the barrier of `restart`.
      const bool again = any_in_block(warp_pending);
      own_.stream.start();
      if (!again) break;
    }
  }

  TACET_DEVICE void probe(const Keys& keys, Probe<float> (&sums)[2]) const {
    const Scores s = own_.scores(keys, own_.dots(keys));
    Scores::each([&](int half, int slot) {
      const Probe<float> part = own_.rule.probe(s(half, slot), own_.pair(keys, half, slot), rows_[half]);
      sums[half] = {sums[half].first + part.first, sums[half].second + part.second};
    });
  }

  TACET_DEVICE void finish(Output& y) {
    const Attention& call = own_.call;
    each_half([&](int half) {
      Row<float>& row = rows_[half];
      row.total = quad_sum(row.total);
      if (!own_.share.writes() || !own_.exists(half)) return;
      float* saved = Access::row(call.saved, own_.at(half));
      saved[0] = row.peak, saved[1] = row.total, saved[2] = row.mark;
    });
    const float gain = own_.job.keep_gain;
    y.scale_rows(gain * own_.rule.finish(rows_[0]), gain * own_.rule.finish(rows_[1]));
    own_.q.store(own_.own(call.y, call.value_width), y);
  }

  Own own_;
  Row<float> rows_[2];
};

}  // namespace tacet::kernels::TACET_GPU
