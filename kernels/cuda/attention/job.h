// How a call of attention is cut into blocks, and what one block needs to find its data.
#pragma once

#include "kernels/attention.h"
#include "kernels/cuda/attention/global_matrix.h"
#include "kernels/cuda/divisor.h"
#include "kernels/cuda/tensor_map.h"

namespace tacet::kernels::TACET_GPU {

using Access = RowAccess<float>;

/// Tables with a row for each query or lag are padded by this many rows, so that a tile may read past the
/// end. A block's part of the keys starts at a multiple of it.
inline constexpr int padding_rows = 64;

/// What a rule's `tabulate` made of one lag.
struct alignas(16) LagValues {
  float by_lag[most_lag_values];
};

/// The GPU counts places in 32 bits.
inline Visibility<int> narrowed(const Visibility<Index>& visibility) {
  return {static_cast<int>(visibility.rows), static_cast<int>(visibility.columns),
          static_cast<int>(visibility.low), static_cast<int>(visibility.high)};
}

/// The arguments that the attention kernels share. The host works out whatever is in double, because most
/// cards are slow at that.
struct Job {
  Attention call;
  Visibility<int> visibility;       // rows are what a block owns, and columns what streams past
  Divisor heads;                    // that have blocks of their own
  Divisor group;                    // query heads for each key head
  Divisor row_blocks;               // in one head
  Divisor slices;                   // of an mma policy's output_width, in one row of the result
  Divisor splits{1};                // of the keys, in forward
  bool heavy_last = true;           // whether later rows have more work; they then start first
  float dropout_gain = 1;           // 1 / (1 − rate)
  float dots_per_score = 1;         // 1 / scale
  float bias_gain = 1;              // the call's
  bool shifts_products = false;     // whether the call has a `score_bias` or a `shift`
  ByteRows mask_blocks;             // see mask_blocks.h
  const LagValues* lags = nullptr;  // [H, lag_count], for a rule with lag values on a regular grid of time
  // [B, H, Tq, splits, Dv + 3], if the keys are split: an output, and its state
  float* partial_rows = nullptr;
  TensorMap streamed[2] = {};  // k and v, or q and dy, where the copy engine fetches them

  Index blocks() const { return call.batch * heads.value * row_blocks.value * slices.value * splits.value; }

  TACET_INLINE Index partial_width() const { return call.value_width + stored_numbers; }
  TACET_DEVICE float* partial_row(const At& query, unsigned split) const {
    return partial_rows + (call.flat_row(query.b, query.h, query.t) * splits.value + split) * partial_width();
  }

  /// Entry e of a head's table is for query − key = e − lag_zero().
  TACET_INLINE Index lag_zero() const { return call.keys + padding_rows; }
  TACET_INLINE Index lag_count() const { return lag_zero() + call.queries + padding_rows; }
  TACET_DEVICE const LagValues* lags_of(Index h) const { return lags + (h * lag_count() + lag_zero()); }

  /// The columns that any of `count` rows of sequence b meets.
  TACET_DEVICE Span<int> reach(unsigned b, int first, int count = 1) const {
    return visibility.reach(first, count, documents_of(call.documents, b));
  }

  /// If the call has no `k_rest`, this returns k, so that there is a valid address. Its values are not used.
  TACET_DEVICE const Rows& key_rest() const { return call.k_rest ? call.k_rest : call.k; }

  /// Each sum q·k starts from this instead of 0, so subtracting τ adds no instruction to the inner loops.
  TACET_DEVICE float minus_threshold(Index h) const {
    return call.threshold ? -*Access::row(call.threshold, {0, h}) * dots_per_score : 0;
  }

  TACET_DEVICE GlobalMatrix matrix(const Rows& rows, Index b, Index h, Index count, Index width,
                                   bool bf16) const {
    const Index bytes = bf16 ? 2 : 4;
    return {static_cast<char*>(rows.data) + bytes * rows.offset({b, h}), bytes * rows.t_stride,
            static_cast<int>(count), static_cast<int>(width), bf16};
  }
  template <class Mma>
  TACET_DEVICE GlobalMatrix matrix(const Rows& rows, Index b, Index h, Index count, Index width) const {
    return matrix(rows, b, h, count, width, Mma::only_bf16 || call.dtype == DType::bf16);
  }
};

/// The rows of a job that this block and this warp own.
template <class Mma, int warp_rows>
struct OwnRows {
  static constexpr int block_rows = warp_rows * Mma::block_warps;
  static constexpr int group_rows = warp_rows * Mma::group_warps;
  unsigned b, h, split;
  int slice, block_first, first;

  TACET_DEVICE explicit OwnRows(const Job& job) {
    b = block_index();
    split = job.splits.take_from(b);
    slice = static_cast<int>(job.slices.take_from(b));
    const unsigned order = job.row_blocks.take_from(b);
    h = job.heads.take_from(b);
    block_first = static_cast<int>(job.heavy_last ? job.row_blocks.value - 1 - order : order) * block_rows;
    first = block_first + warp_index() * warp_rows;
  }
  /// This thread's row i.
  TACET_DEVICE int row(int i) const { return first + row_of(i); }

  /// Several threads know a row's statistics, such as its maximum. This picks the one that writes them.
  TACET_DEVICE bool writes() const { return slice == 0 && leads_quad(); }

  /// The columns that the block meets, or its part of them if they are split.
  TACET_DEVICE Span<int> block_columns(const Job& job) const {
    const Span<int> all = job.reach(b, block_first, block_rows);
    const int begin = all.begin & -padding_rows;
    const auto least = static_cast<int>(job.splits.quotient(all.end - begin + job.splits.value - 1));
    const int length = (least + padding_rows - 1) & -padding_rows;
    const int start = begin + static_cast<int>(split) * length;
    return {start, clamp(start + length, 0, all.end)};
  }
  /// The columns that this group of warps is sure to need. Under a mask there are none: each tile is tested.
  TACET_DEVICE Span<int> group_columns(const Job& job) const {
    if (job.call.mask) return {0, 0};
    return job.reach(b, block_first + Mma::group_index() * group_rows, group_rows);
  }
};

/// Column `at.part` of row t, or `otherwise` if there are no such rows or t is not below `count`.
TACET_DEVICE float number_at(const WideRows& rows, const At& at, Index count, float otherwise = 0) {
  return rows && at.t >= 0 && at.t < count ? Access::row(rows, at)[at.part] : otherwise;
}

template <class Rule>
TACET_DEVICE RowState<float> load_row_state(const float* from) {
  return read_row_state<Rule, float>([&](int place) { return from[place]; });
}
template <class Rule>
TACET_DEVICE void store_row_state(float* to, const RowState<float>& state) {
  write_row_state<Rule>(state, [&](int place, float x) { to[place] = x; });
}

/// What holds or fetches `k_rest`, for an mma policy that adds it; for the others, nothing.
struct Nothing {
  template <class... Ignored>
  TACET_DEVICE explicit Nothing(const Ignored&...) {}
};
template <class Mma, class Holder>
using ForKeyRest = std::conditional_t<Mma::adds_key_rest, Holder, Nothing>;

/// What a pair needs of its key and of its query, beside their product.
struct KeyFacts {
  float value, value_rest;
  std::uint32_t dropout_key;
};
struct QueryFacts {
  float shift;
  std::uint32_t dropout_key;
  float value, value_rest;
};

/// query − key is `lag` + `offset`. The offset is a constant, so a whole tile reads the table from one
/// address.
template <class Mma, class Rule>
TACET_DEVICE Pair<float> make_pair(const Job& job, const Rule& rule, const QueryFacts& query,
                                   const KeyFacts& key, float key_index, Index b, Index h, int lag,
                                   int offset) {
  Pair<float> pair{Rule::reads_query ? query.value : 0, Rule::reads_key ? key.value : 1, key_index, {}};
  if constexpr (Rule::is_printed) {
    pair.lag = static_cast<float>(static_cast<int>(job.call.place(lag))) + static_cast<float>(offset);
  }
  if constexpr (Rule::reads_rests) {
    pair.query_rest = query.value_rest;
    pair.key_rest = key.value_rest;
  }
  if constexpr (Rule::lag_values > 0) {
    if (Mma::takes_time_stamps && job.call.time) {
      const auto place = static_cast<Index>(key_index);  // a tile may hang over the last key or query
      rule.tabulate(job.call.lag<float>(b, lesser(place + lag + offset, job.call.queries - 1),
                                        lesser(place, job.call.keys - 1)),
                    pair.by_lag);
    } else {
      TACET_UNROLLED
      for (int n = 0; n < Rule::lag_values; ++n) pair.by_lag[n] = (job.lags_of(h) + lag)[offset].by_lag[n];
    }
  }
  return pair;
}

/// Fills the table of lags: one thread for each head and lag.
template <class Rule>
struct FillLagTable {
  static constexpr int threads = 128, resident_blocks = 1;
  Job job;
  Rule rule;
  LagValues* table;

  TACET_DEVICE void operator()() const {
    const Index entry = Index{block_index()} * threads + thread_index();
    const Index h = entry / job.lag_count();
    if (h >= job.call.heads) return;
    const Index lag = job.call.place(entry % job.lag_count() - job.lag_zero());
    job.call.rule_of_head<float>(rule, h).tabulate(abs(static_cast<float>(lag)), table[entry].by_lag);
  }
};

}  // namespace tacet::kernels::TACET_GPU
