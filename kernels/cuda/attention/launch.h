// Launches the attention kernels of one engine, for whichever rule a call names.
// Each engine is instantiated in a file of its own, so that they compile side by side.
#pragma once

#include <algorithm>

#include "kernels/cuda/attention/backward_keys.h"
#include "kernels/cuda/attention/forward.h"
#include "kernels/cuda/entries.h"
#include "kernels/math/bases.h"

namespace tacet::kernels::TACET_GPU {

/// A multiprocessor has 65,536 registers, so 4, 3 and 2 resident blocks leave a thread 128, 168 and 255.
/// `columns` counts the sums that a warp keeps while it streams. A `heavy` rule needs the next size up.
constexpr int resident_blocks_for(int columns, bool heavy) {
  return std::max(2, (columns <= 32 ? 4 : (columns <= 64 ? 3 : 2)) - (heavy ? 1 : 0));
}

template <class Rule, class Engine>
inline constexpr int resident_query_blocks = Rule::lag_values > 0
                                                 ? 2
                                                 : resident_blocks_for(Engine::output_width, Rule::balances);

template <class Rule, class Engine>
inline constexpr int resident_key_blocks = Rule::lag_values > 0
                                               ? 2
                                               : resident_blocks_for(2 * Engine::output_width,
                                                                     sizeof(typename Rule::Memo) >
                                                                             3 * sizeof(float) ||
                                                                         Rule::reads_key);

template <class Rule, class Engine>
struct ForwardKernel {
  static constexpr int threads = block_threads, resident_blocks = resident_query_blocks<Rule, Engine>;
  Job job;
  TACET_DEVICE void operator()() const { Forward<Rule, Engine>(job).run(); }
};

template <class Rule, class Engine>
struct BackwardQueriesKernel {
  static constexpr int threads = block_threads, resident_blocks = resident_query_blocks<Rule, Engine>;
  Job job;
  AttentionGradients gradients;
  QueryNote<Rule>* notes;
  TACET_DEVICE void operator()() const { BackwardQueries<Rule, Engine>(job, gradients).run(notes); }
};

template <class Rule, class Engine>
struct BackwardKeysKernel {
  static constexpr int threads = block_threads, resident_blocks = resident_key_blocks<Rule, Engine>;
  Job job;
  AttentionGradients gradients;
  const QueryNote<Rule>* notes;
  TACET_DEVICE void operator()() const { BackwardKeys<Rule, Engine>(job, gradients).run(notes); }
};

/// Blocks that own queries, and compute `width` columns of each.
template <class Rule, class Engine>
Job job_of_queries(const Attention& call, Index width, const Scratch& scratch) {
  Job job{call,
          Band::of_queries(call),
          Divisor(call.heads),
          Divisor(call.group()),
          Divisor(ceil_div(call.queries, block_rows)),
          Divisor(ceil_div(width, Engine::output_width)),
          true,
          call.dropout.active() ? static_cast<float>(call.dropout.gain) : 1,
          nullptr};
  if constexpr (Rule::lag_values > 0) {
    if (call.time) return job;
    const Index entries = call.heads * job.lag_count();
    auto* table = static_cast<LagValues*>(scratch(entries * sizeof(LagValues)));
    launch(FillLagTable<Rule>{job, table}, ceil_div(entries, FillLagTable<Rule>::threads));
    job.lags = table;
  }
  return job;
}

/// The same call, for blocks that own keys.
template <class Engine>
Job job_of_keys(Job job) {
  const Attention& call = job.call;
  job.band = job.band.transposed();
  job.heads = Divisor(call.key_heads);
  job.tiles = Divisor(ceil_div(call.keys, block_rows));
  job.slices = Divisor(ceil_div(greater(call.width, call.value_width), Engine::output_width));
  job.heavy_last = false;
  return job;
}

template <class Rule, class Engine>
void launch_forward(const Attention& call, const Scratch& scratch) {
  const Job job = job_of_queries<Rule, Engine>(call, call.value_width, scratch);
  launch<sizeof(typename Forward<Rule, Engine>::Own::Shared)>(ForwardKernel<Rule, Engine>{job}, job.blocks());
}

template <class Rule, class Engine>
void launch_backward(const Attention& call, const AttentionGradients& gradients, const Scratch& scratch) {
  const Job first = job_of_queries<Rule, Engine>(call, call.width, scratch),
            second = job_of_keys<Engine>(first);
  const Index rows = call.batch * call.heads * round_up(call.queries, block_rows);
  auto* notes = static_cast<QueryNote<Rule>*>(scratch(rows * sizeof(QueryNote<Rule>)));
  launch<sizeof(typename BackwardQueries<Rule, Engine>::Own::Shared)>(
      BackwardQueriesKernel<Rule, Engine>{first, gradients, notes}, first.blocks());
  launch<sizeof(typename BackwardKeys<Rule, Engine>::Shared)>(
      BackwardKeysKernel<Rule, Engine>{second, gradients, notes}, second.blocks());
}

template <class Engine>
void attend_with(const Attention& call, const AttentionGradients* gradients, const Scratch& scratch) {
  with_rule<float>(call.base, call.settings, [&](auto tag) {
    using Rule = typename decltype(tag)::type;
    if (gradients == nullptr) return launch_forward<Rule, Engine>(call, scratch);
    launch_backward<Rule, Engine>(call, *gradients, scratch);
  });
}

}  // namespace tacet::kernels::TACET_GPU
