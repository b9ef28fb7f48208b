// A few queries against many keys, as in decoding, would leave most of a card idle. So the keys are split
// among several blocks, and this kernel joins what each found, just as forward joins one tile to the next.
// The idea is known as Flash-Decoding.
#pragma once

#include "kernels/cuda/attention/job.h"

namespace tacet::kernels::TACET_GPU {

/// One thread for each element of y. It takes the splits in order, so results repeat bit for bit.
/// It does not use `Mma`. That only gives Hopper's copy a name of its own: of two kernels with one name the
/// linker may keep either, and code for sm_90a runs on no other card.
template <class Rule, class Mma>
struct MergeSplits {
  static constexpr int threads = 128, resident_blocks = 4;
  Job job;
  Rule general_rule;

  Index elements() const { return job.call.batch * job.call.heads * job.call.queries * job.call.value_width; }

  TACET_DEVICE void operator()() const {
    const Attention& call = job.call;
    const At at = Grid{call.batch, call.heads, call.queries, call.value_width}.at(
        Index{block_index()} * threads + thread_index());
    if (at.b >= call.batch) return;
    const Rule rule = call.rule_of_head<float>(general_rule, at.h);

    RowState<float> state = first_row_state<Rule, float>();
    for (unsigned split = 0; split < job.splits.value; ++split) {
      const RowState<float> part = load_row_state<Rule>(job.partial_row(at, split) + call.value_width);
      if (part.row_max > state.row_max) state = part;
    }
    state.row_sum = 0;
    float y = 0;
    for (unsigned split = 0; split < job.splits.value; ++split) {
      const float* row = job.partial_row(at, split);
      const RowState<float> part = load_row_state<Rule>(row + call.value_width);
      float factor = 1;
      if constexpr (Rule::rescales) {
        if (part.row_max < state.row_max) factor = rule.rescale(part.row_max, state.row_max);
      }
      state.row_sum += factor * part.row_sum;
      y += factor * row[at.part];
    }
    y *= job.dropout_gain * rule.finish(state);

    if (call.saved && at.part == 0) store_row_state<Rule>(Access::row(call.saved, at), state);
    write(call.y, at, y);
    if (call.y_rest) write(call.y_rest, at, y - Bf16(y));
  }

  TACET_DEVICE void write(const Rows& to, const At& at, float value) const {
    const Attention& call = job.call;
    job.matrix(to, at.b, at.h, call.queries, call.value_width, call.dtype == DType::bf16)
        .write(static_cast<int>(at.t), static_cast<int>(at.part), value);
  }
};

}  // namespace tacet::kernels::TACET_GPU
