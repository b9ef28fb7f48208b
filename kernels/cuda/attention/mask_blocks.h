// A mask in small blocks, so that a warp learns from a few bytes whether it may skip a tile, or the mask.
#pragma once

#include "kernels/cuda/attention/job.h"

namespace tacet::kernels::TACET_GPU {

struct Queue;

inline constexpr int mask_block = 16;  // queries and keys

/// The bits of a block's byte.
enum MaskBlockHas : std::uint8_t { shown_pair = 1, hidden_pair = 2 };

/// One thread for each block of [B, H, Tq, Tk]. An axis along which the mask repeats has only one.
struct SummariseMask {
  static constexpr int threads = 128, resident_blocks = 4;
  ByteRows mask, blocks;
  Grid grid;
  Index queries, keys;

  TACET_DEVICE void operator()() const {
    const At at = grid.at(Index{block_index()} * threads + thread_index());
    if (at.b >= grid.b) return;
    const Index first_key = at.part * mask_block;
    std::uint8_t found = 0;
    for (Index query = at.t * mask_block; query < lesser((at.t + 1) * mask_block, queries); ++query) {
      const std::uint8_t* row = Access::row(mask, {at.b, at.h, query});
      for (Index key = first_key; key < lesser(first_key + mask_block, keys); ++key)
        found |= row[key] != 0 ? shown_pair : hidden_pair;
    }
    Access::row(blocks, at)[at.part] = found;
  }
};

/// Defined in choose.cu. Absent for a call with no mask.
ByteRows summarise_mask(const Attention& call, const Queue& queue);

}  // namespace tacet::kernels::TACET_GPU
