// The common part of the mma policies in which each warp multiplies alone. On Hopper four warps multiply
// together; see hopper/warpgroup_cores.h.
#pragma once

#include "kernels/cuda/attention/pipeline.h"

namespace tacet::kernels::TACET_GPU {

struct SingleWarps {
  static constexpr bool rounds_to_f16 = false;
  static constexpr bool is_asynchronous = false;  // a product has ended when its function returns
  static constexpr int group_warps = 1;           // that multiply together, and so must skip the same tiles
  static constexpr int block_warps = 4;
  static constexpr int stages = 2;
  static constexpr int least_columns = 32;             // of a tile of scores
  static constexpr int most_shared_bytes = 99 * 1024;  // all that a block gets at compute capability 8.6
  struct Barriers {};
  template <class Mma, class NoteSource>
  using Pipeline = LockstepPipeline<Mma, NoteSource>;
  TACET_DEVICE static int group_index() { return warp_index(); }
  TACET_DEVICE static bool any_in_group(bool test) { return any_in_warp(test); }
};

}  // namespace tacet::kernels::TACET_GPU
