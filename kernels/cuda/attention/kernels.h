// The kernels of attention, as structs of arguments. With MergeSplits, they are all that a rule needs
// compiled.
#pragma once

#include "kernels/cuda/attention/backward_keys.h"
#include "kernels/cuda/attention/forward.h"
#include "kernels/cuda/attention/merge.h"

namespace tacet::kernels::TACET_GPU {

/// How many blocks the compiler must leave room for. A multiprocessor has 65,536 registers, so 4, 3 and 2
/// resident blocks leave a thread 128, 168 and 255. `elements` counts the floats that a warp keeps at once:
/// its tiles of scores, its sums, and its own rows, whose bf16 count half. `beside_tiles` is the registers
/// that addresses and the rule need, as counted in the compiled kernels.
template <class Rule, class Mma>
constexpr int resident_blocks_for(int elements) {
  if constexpr (requires { Mma::resident_blocks; }) {
    return Mma::resident_blocks;
  } else {
    if (Rule::lag_values > 0) return 2;
    const int beside_tiles = Rule::searches || Rule::reads_key ? 100 : 80;
    const int registers = elements / warp_lanes + beside_tiles;
    return clamp(65536 / (Mma::block_warps * warp_lanes) / registers, 2, 4);
  }
}

template <class Rule, class Mma>
struct ForwardKernel {
  using Work = Forward<Rule, Mma>;
  static constexpr bool multiplies_bf16 = Mma::only_bf16;
  static constexpr int threads = Mma::block_warps * warp_lanes;
  static constexpr int resident_blocks =
      resident_blocks_for<Rule, Mma>(Work::rows * (Work::columns + Mma::output_width * 3 / 2));
  Job job;
  Rule rule;
  TACET_DEVICE void operator()() const { Work(job, rule).run(); }
};

template <class Rule, class Mma>
struct BackwardQueriesKernel {
  static constexpr bool multiplies_bf16 = Mma::only_bf16;
  static constexpr int threads = Mma::block_warps * warp_lanes;
  static constexpr int resident_blocks = resident_blocks_for<Rule, Mma>(
      backward_rows * (2 * BackwardQueries<Rule, Mma>::columns + 2 * Mma::output_width));
  Job job;
  Rule rule;
  AttentionGradients gradients;
  QueryNote<Rule>* notes;
  TACET_DEVICE void operator()() const { BackwardQueries<Rule, Mma>(job, rule, gradients).run(notes); }
};

template <class Rule, class Mma>
struct BackwardKeysKernel {
  static constexpr bool multiplies_bf16 = Mma::only_bf16;
  static constexpr int threads = Mma::block_warps * warp_lanes;
  static constexpr int resident_blocks = resident_blocks_for<Rule, Mma>(
      backward_rows * (3 * BackwardKeys<Rule, Mma>::columns + 3 * Mma::output_width));
  Job job;
  Rule rule;
  AttentionGradients gradients;
  const QueryNote<Rule>* notes;
  TACET_DEVICE void operator()() const { BackwardKeys<Rule, Mma>(job, gradients).run(rule, notes); }
};

}  // namespace tacet::kernels::TACET_GPU
