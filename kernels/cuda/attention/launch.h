// Launches the attention kernels of one mma policy, for whichever rule a call names.
// Each policy is instantiated in a file of its own, so that they compile side by side.
#pragma once

#include <stdexcept>

#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/entries.h"
#include "kernels/math/formula/printed_rule.h"
#include "kernels/math/rule_table.h"

namespace tacet::kernels::TACET_GPU {

/// NVRTC has compiled the kernels of printed rules and those of f16, for arguments laid out as this kernel's.
template <int shared_bytes, class Rule, class Mma, class Kernel>
void launch_for_rule(RuleKernel which, const Queue& queue, const Kernel& kernel, Index blocks) {
  if constexpr (Rule::is_printed || Mma::rounds_to_f16) {
    launch_compiled(queue.stream, kernel.job.call.compiled->kernels[which], &kernel, sizeof kernel, blocks,
                    Kernel::threads, shared_bytes);
  } else {
    launch<shared_bytes>(queue.stream, kernel, blocks);
  }
}

/// Blocks whose warps own `warp_rows` queries, and compute `width` columns of each.
template <class Mma, class Rule>
Job job_of_queries(const Attention& call, const Rule& rule, Index warp_rows, Index width,
                   const Queue& queue) {
  Job job{.call = call,
          .visibility = narrowed(call.visibility()),
          .heads = Divisor(call.heads),
          .group = Divisor(call.group()),
          .row_blocks = Divisor(ceil_div(call.queries, warp_rows * Mma::block_warps)),
          .slices = Divisor(ceil_div(width, Mma::output_width)),
          .dropout_gain = call.dropout.active() ? static_cast<float>(call.dropout.gain) : 1,
          .dots_per_score = static_cast<float>(1 / call.settings.scale),
          .bias_gain = static_cast<float>(call.bias_gain),
          .shifts_products = call.score_bias || call.shift,
          .mask_blocks = summarise_mask(call, queue)};
  if constexpr (Mma::is_asynchronous) {
    job.streamed[0] = make_tensor_map({call.k, call.batch, call.key_heads, call.keys, call.width});
    job.streamed[1] = make_tensor_map({call.v, call.batch, call.key_heads, call.keys, call.value_width});
  }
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
Job job_of_keys(const Job& of_queries, const Rows& dy) {
  Job job = of_queries;
  const Attention& call = job.call;
  job.visibility = job.visibility.transposed();
  job.heads = Divisor(call.key_heads);
  job.row_blocks = Divisor(ceil_div(call.keys, OwnRows<Mma, backward_rows>::block_rows));
  job.slices = Divisor(ceil_div(greater(call.width, call.value_width), Mma::output_width));
  job.heavy_last = false;
  if constexpr (Mma::is_asynchronous) {
    job.streamed[0] = make_tensor_map({call.q, call.batch, call.heads, call.queries, call.width});
    job.streamed[1] = make_tensor_map({dy, call.batch, call.heads, call.queries, call.value_width});
  }
  return job;
}

/// Into how many parts the keys are split: enough to give a large card a block for each multiprocessor, as
/// long as each part has 256 keys. Only the shape decides, so that every card adds in the same order.
inline Index key_splits(const Job& job) {
  constexpr Index enough_blocks = 128;
  constexpr Index least_keys = 256;
  const Span<int> keys = job.visibility.reach(0, job.visibility.rows);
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
  launch_for_rule<Work::Block::Memory::bytes, Rule, Mma>(forward_kernel, queue,
                                                         ForwardKernel<Rule, Mma>{job, rule}, job.blocks());
  if constexpr (!Rule::searches) {
    const MergeSplits<Rule, Mma> merge{job, rule};
    if (job.splits.value > 1)
      launch_for_rule<0, Rule, Mma>(merge_kernel, queue, merge, ceil_div(merge.elements(), merge.threads));
  }
}

/// The second half may have a policy of its own, but its products must have the same bits as the first's.
template <class Mma, class KeysMma = Mma, class Rule>
void launch_backward(const Attention& call, const Rule& rule, const AttentionGradients& gradients,
                     const Queue& queue) {
  const Job first = job_of_queries<Mma>(call, rule, backward_rows, call.width, queue);
  const Job second = job_of_keys<KeysMma>(first, gradients.dy);
  const Index rows = call.batch * call.heads * round_up(call.queries, padding_rows);
  auto* notes = static_cast<QueryNote<Rule>*>(queue.scratch(rows * sizeof(QueryNote<Rule>)));
  launch_for_rule<BackwardQueries<Rule, Mma>::Block::Memory::bytes, Rule, Mma>(
      backward_queries_kernel, queue, BackwardQueriesKernel<Rule, Mma>{first, rule, gradients, notes},
      first.blocks());
  launch_for_rule<BackwardKeys<Rule, KeysMma>::Memory::bytes, Rule, KeysMma>(
      backward_keys_kernel, queue, BackwardKeysKernel<Rule, KeysMma>{second, rule, gradients, notes},
      second.blocks());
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
  if (call.compiled != nullptr && !call.compiled->request.printed.empty())
    return launch_rule(Tag<formula::PrintedRule<formula::NotYetPrinted>>{});
  with_rule<float>(call.rule, [&]<class Rule>(Tag<Rule> tag) {
    if constexpr (Mma::rounds_to_f16 ? suits_f16<Rule> : Rule::suits_bf16 || !Mma::only_bf16) {
      launch_rule(tag);
    } else {
      throw std::logic_error("this rule only runs in f32");
    }
  });
}

}  // namespace tacet::kernels::TACET_GPU
