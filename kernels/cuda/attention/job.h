// How a call of attention is cut into blocks, and what one block needs to find its data.
#pragma once

#include "kernels/cuda/attention/sight.h"
#include "kernels/cuda/divisor.h"

namespace tacet::kernels::TACET_GPU {

using Access = RowAccess<float>;

/// What a rule's `tabulate` made of one lag.
struct alignas(16) LagValues {
  float by_lag[most_lag_values];
};

/// The arguments that the three attention kernels share.
struct Job {
  Attention call;
  Band band;              // rows are what a block owns, and columns what streams past
  Divisor heads, group;   // heads with blocks of their own; query heads for each key head
  Divisor tiles;          // of block_rows, in one head
  Divisor slices;         // of an engine's output_width, in one row of the result
  bool heavy_last;        // whether later tiles have more work; they then start first
  float keep_gain;        // dropout's, or 1
  const LagValues* lags;  // [H, lag_count], for a rule with lag values on a regular grid of time

  Index blocks() const { return call.batch * heads.value * tiles.value * slices.value; }

  /// Entry e of a head's table is for query − key = e − lag_zero(). It covers the padding of both.
  TACET_INLINE Index lag_zero() const { return call.keys + block_rows; }
  TACET_INLINE Index lag_count() const { return lag_zero() + call.queries + block_rows; }
  TACET_DEVICE const LagValues* lags_of(Index h) const { return lags + (h * lag_count() + lag_zero()); }

  TACET_DEVICE const std::uint8_t* mask_of(Index b) const {
    return call.mask ? Access::row(call.mask, {b}) : nullptr;
  }

  template <class Engine>
  TACET_DEVICE Matrix matrix(const Rows& rows, Index b, Index h, Index count, Index width) const {
    const bool bf16 = Engine::only_bf16 || call.dtype == DType::bf16;
    const Index bytes = bf16 ? 2 : 4;
    return {static_cast<char*>(rows.data) + bytes * rows.offset({b, h}), bytes * rows.t_stride,
            static_cast<int>(count), static_cast<int>(width), bf16};
  }

  template <class Rule>
  TACET_DEVICE Rule rule_of(Index h) const {
    float values[most_head_values] = {};
    TACET_UNROLLED
    for (int i = 0; i < Rule::head_values; ++i)
      values[i] = call.head_values ? Access::row(call.head_values, {0, h})[i] : 0;
    return Rule(call.settings, values);
  }
};

/// This block's share of a job, and this warp's rows in it.
struct Share {
  unsigned b, h;
  int slice, block_first, first;

  TACET_DEVICE explicit Share(const Job& job) {
    b = block_index();
    slice = static_cast<int>(job.slices.take_from(b));
    const unsigned turn = job.tiles.take_from(b);
    h = job.heads.take_from(b);
    block_first = static_cast<int>(job.heavy_last ? job.tiles.value - 1 - turn : turn) * block_rows;
    first = block_first + warp_index() * warp_rows;
  }
  TACET_DEVICE int row(int half) const { return first + row_of(half); }

  /// Of all the threads that know a row's single numbers, one writes them.
  TACET_DEVICE bool writes() const { return slice == 0 && leads_quad(); }
};

/// One number of row t, or `otherwise` if there are no such rows or t is not below `count`.
TACET_DEVICE float number_at(const WideRows& rows, const At& at, Index count, float otherwise = 0) {
  return rows && at.t >= 0 && at.t < count ? *Access::row(rows, at) : otherwise;
}

/// What a pair needs of its key and of its query, beside their product.
struct KeyFacts {
  float value, time;
};
struct QueryFacts {
  float shift;
  std::uint32_t dropout_key;
  float value, time;
};

/// query − key is `lag` + `offset`. The offset is a constant, so a whole tile reads the table from one
/// address.
template <class Engine, class Rule>
TACET_DEVICE Pair<float> make_pair(const Job& job, const Rule& rule, const QueryFacts& query,
                                   const KeyFacts& key, float key_index, Index h, int lag, int offset) {
  Pair<float> pair{Rule::reads_query ? query.value : 0, Rule::reads_key ? key.value : 1, key_index, {}};
  if constexpr (Rule::lag_values > 0) {
    if (Engine::takes_stamps && job.call.time) {
      rule.tabulate(abs(query.time - key.time), pair.by_lag);
    } else {
      TACET_UNROLLED
      for (int i = 0; i < Rule::lag_values; ++i) pair.by_lag[i] = (job.lags_of(h) + lag)[offset].by_lag[i];
    }
  }
  return pair;
}

/// Fills the table of lags: one thread for each head and lag.
template <class Rule>
struct FillLagTable {
  static constexpr int threads = 128, resident_blocks = 1;
  Job job;
  LagValues* table;

  TACET_DEVICE void operator()() const {
    const Index entry = Index{block_index()} * threads + thread_index(), h = entry / job.lag_count();
    if (h >= job.call.heads) return;
    const Index lag = job.call.place(entry % job.lag_count() - job.lag_zero());
    job.rule_of<Rule>(h).tabulate(abs(static_cast<float>(lag)), table[entry].by_lag);
  }
};

}  // namespace tacet::kernels::TACET_GPU
