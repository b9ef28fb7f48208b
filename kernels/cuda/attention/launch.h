// Launches the attention kernels of one mma policy, for whichever rule a call names.
// Each policy is instantiated in a file of its own, so that they compile side by side.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "kernels/cuda/attention/backward_keys.h"
#include "kernels/cuda/attention/forward.h"
#include "kernels/cuda/attention/merge.h"
#include "kernels/cuda/entries.h"
#include "kernels/math/rule_table.h"

namespace tacet::kernels::TACET_GPU {

/// How many blocks the compiler must leave room for. A multiprocessor has 65,536 registers, so 4, 3 and 2
/// resident blocks leave a thread 128, 168 and 255. `elements` counts the floats that a warp keeps at once:
/// its tiles of scores, its sums, and its own rows, whose bf16 count half. What addresses and the rule need
/// beside them was read from the compiled kernels.
template <class Rule>
constexpr int resident_blocks_for(int elements) {
  if (Rule::lag_values > 0) return 2;
  const int beside_tiles = Rule::searches || Rule::reads_key ? 100 : 80;
  const int registers = elements / warp_lanes + beside_tiles;
  return std::clamp(65536 / block_threads / registers, 2, 4);
}

template <class Rule, class Mma>
struct ForwardKernel {
  using Work = Forward<Rule, Mma>;
  static constexpr int threads = block_threads;
  static constexpr int resident_blocks =
      resident_blocks_for<Rule>(Work::rows * (Work::columns + Mma::output_width * 3 / 2));
  Job job;
  Rule rule;
  TACET_DEVICE void operator()() const { Work(job, rule).run(); }
};

template <class Rule, class Mma>
struct BackwardQueriesKernel {
  static constexpr int threads = block_threads;
  static constexpr int resident_blocks = resident_blocks_for<Rule>(
      backward_rows * (2 * BackwardQueries<Rule, Mma>::columns + 2 * Mma::output_width));
  Job job;
  Rule rule;
  AttentionGradients gradients;
  QueryNote<Rule>* notes;
  TACET_DEVICE void operator()() const { BackwardQueries<Rule, Mma>(job, rule, gradients).run(notes); }
};

template <class Rule, class Mma>
struct BackwardKeysKernel {
  static constexpr int threads = block_threads;
  static constexpr int resident_blocks = resident_blocks_for<Rule>(
      backward_rows * (3 * BackwardKeys<Rule, Mma>::columns + 3 * Mma::output_width));
  Job job;
  Rule rule;
  AttentionGradients gradients;
  const QueryNote<Rule>* notes;
  TACET_DEVICE void operator()() const { BackwardKeys<Rule, Mma>(job, gradients).run(rule, notes); }
};

/// Blocks whose warps own `warp_rows` queries, and compute `width` columns of each.
template <class Mma, class Rule>
Job job_of_queries(const Attention& call, const Rule& rule, Index warp_rows, Index width,
                   const Queue& queue) {
  Job job{.call = call,
          .band = narrowed(call.band()),
          .heads = Divisor(call.heads),
          .group = Divisor(call.group()),
          .row_blocks = Divisor(ceil_div(call.queries, warp_rows * block_warps)),
          .slices = Divisor(ceil_div(width, Mma::output_width)),
          .dropout_gain = call.dropout.active() ? static_cast<float>(call.dropout.gain) : 1,
          .dots_per_score = static_cast<float>(1 / call.settings.scale),
          .bias_gain = static_cast<float>(call.bias_gain),
          .shifts_products = call.score_bias || call.shift,
          .mask_blocks = summarise_mask(call, queue)};
  if constexpr (Rule::lag_values > 0) {
    if (call.time) return job;
    const Index entries = call.heads * job.lag_count();
    auto* table = static_cast<LagValues*>(queue.scratch(entries * sizeof(LagValues)));
    launch(queue.stream, FillLagTable<Rule>{job, rule, table},
           ceil_div(entries, FillLagTable<Rule>::threads));
    job.lags = table;
  }
  return job;
}

/// The same call, for blocks that own keys.
template <class Mma>
Job job_of_keys(Job job) {
  const Attention& call = job.call;
  job.band = job.band.transposed();
  job.heads = Divisor(call.key_heads);
  job.row_blocks = Divisor(ceil_div(call.keys, OwnRows<backward_rows>::block_rows));
  job.slices = Divisor(ceil_div(greater(call.width, call.value_width), Mma::output_width));
  job.heavy_last = false;
  return job;
}

/// Enough splits to give a large card a block for each multiprocessor, but none too short to be worth
/// merging. Only the shape decides, so that every card adds in the same order.
inline Index key_splits(const Job& job) {
  constexpr Index enough_blocks = 128;
  constexpr Index least_keys = 256;
  const Span<int> keys = job.band.reach(0, job.band.rows);
  const Index keys_in_reach = keys.end - keys.begin;
  return greater(lesser(enough_blocks / job.blocks(), keys_in_reach / least_keys), 1);
}

template <class Mma, class Rule>
void launch_forward(const Attention& call, const Rule& rule, const Queue& queue) {
  using Work = Forward<Rule, Mma>;
  Job job = job_of_queries<Mma>(call, rule, Work::rows, call.value_width, queue);
  if (!Rule::searches) job.splits = Divisor(key_splits(job));  // a search needs the whole row
  if (job.splits.value > 1) {
    const Index rows = call.batch * call.heads * call.queries * job.splits.value;
    job.partial_rows = static_cast<float*>(queue.scratch(rows * job.partial_width() * sizeof(float)));
  }
  launch<Work::Block::Memory::bytes>(queue.stream, ForwardKernel<Rule, Mma>{job, rule}, job.blocks());
  if constexpr (!Rule::searches) {
    const MergeSplits<Rule> merge{job, rule};
    if (job.splits.value > 1) launch(queue.stream, merge, ceil_div(merge.elements(), merge.threads));
  }
}

template <class Mma, class Rule>
void launch_backward(const Attention& call, const Rule& rule, const AttentionGradients& gradients,
                     const Queue& queue) {
  const Job first = job_of_queries<Mma>(call, rule, backward_rows, call.width, queue);
  const Job second = job_of_keys<Mma>(first);
  const Index rows = call.batch * call.heads * round_up(call.queries, padding_rows);
  auto* notes = static_cast<QueryNote<Rule>*>(queue.scratch(rows * sizeof(QueryNote<Rule>)));
  launch<BackwardQueries<Rule, Mma>::Block::Memory::bytes>(
      queue.stream, BackwardQueriesKernel<Rule, Mma>{first, rule, gradients, notes}, first.blocks());
  launch<BackwardKeys<Rule, Mma>::Memory::bytes>(
      queue.stream, BackwardKeysKernel<Rule, Mma>{second, rule, gradients, notes}, second.blocks());
}

template <class Mma>
void attend_with(const Attention& call, const AttentionGradients* gradients, const Queue& queue) {
  const auto launch_rule = [&](auto tag) {
    using Rule = typename decltype(tag)::type;
    const Rule rule(call.settings);
    if (gradients == nullptr) return launch_forward<Mma>(call, rule, queue);
    if constexpr (has_backward<Rule>) {
      launch_backward<Mma>(call, rule, *gradients, queue);
    } else {
      throw std::logic_error("this rule only runs forward");
    }
  };
  if constexpr (Mma::only_bf16 && Mma::output_width <= widest_fused_mlp) {
    if (call.rule == mlp_rule) return launch_rule(Tag<GeluUnits<float>>{});
  }
  with_rule<float>(call.rule, launch_rule);
}

}  // namespace tacet::kernels::TACET_GPU
