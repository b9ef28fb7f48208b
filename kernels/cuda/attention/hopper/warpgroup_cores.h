// Hopper's mma policy: the products of tensor_cores.h by `wgmma`, in which four warps multiply their 64 rows
// at once and the tensor cores read the streamed rows from shared memory themselves. A result lies in the
// registers just as before, so the kernels and the rules stay as they are.
#pragma once

#include "kernels/cuda/attention/hopper/bulk_pipeline.h"
#include "kernels/cuda/attention/hopper/swizzled_tile.h"

namespace tacet::kernels::TACET_GPU {

/// How one kernel shares out a multiprocessor's registers and shared memory.
struct WarpgroupPlan {
  int warpgroups;  // of a block. They share each fetch, which spares the L2 cache.
  int resident_blocks;
  int stages, stages_ahead;  // with fewer ahead, the warpgroups may drift further apart
};

template <int width, WarpgroupPlan plan>
struct WarpgroupCores {
  static constexpr bool only_bf16 = true;
  static constexpr bool rounds_to_f16 = false;
  static constexpr bool takes_time_stamps = false;
  static constexpr bool adds_key_rest = false;
  static constexpr int output_width = width;
  static constexpr int most_warp_rows = 16;
  static constexpr int stage_rows = box_side;
  static constexpr int least_columns = box_side;
  static constexpr bool borrows_stage = false;

  static constexpr bool is_asynchronous = true;
  static constexpr int group_warps = 4;
  static constexpr int block_warps = plan.warpgroups * group_warps;
  static constexpr int resident_blocks = plan.resident_blocks;
  static constexpr int stages = plan.stages;
  static constexpr int stages_ahead = plan.stages_ahead;
  static constexpr int most_shared_bytes = 228 * 1024 / resident_blocks - 1024;
  using Barriers = StageBarriers;
  template <class Mma, class NoteSource>
  using Pipeline = BulkPipeline<Mma, NoteSource>;
  TACET_DEVICE static int group_index() { return warpgroup_index(); }
  TACET_DEVICE static bool any_in_group(bool test) { return any_in_warpgroup(test); }

  using StageTile = SwizzledTile<width>;
  using StageCopier = Nothing;
  using Scores = RegisterTile<16, stage_rows>;
  using Output = RegisterTile<16, width>;

  template <int rows, int matrices>
  using GroupMemory = StageTile[matrices];

  /// The compiler does not know that a product goes on after its instruction. This keeps it from moving a use
  /// of the tile's registers across the product's beginning or its end.
  template <class Tile>
  TACET_DEVICE static void settle_all(Tile& tile) {
    Tile::each([&](int i, int j) { settle(tile(i, j)); });
  }

  /// The rows stay in shared memory. Were they held in registers for the whole loop, ptxas before 13.2 would
  /// give those registers to the weights, and every tile after the first would have wrong scores.
  template <int rows>
  class WarpRows {
   public:
    /// Starts to fetch the rows, into this warp's quarter of the tile; `wait` must follow.
    TACET_DEVICE WarpRows(StageTile& tile, const GlobalMatrix& from, int first, int /*first_column*/)
        : tile_(tile), tile_first_(first - own_first()) {
      StageTile::each_chunk(own_first(), [&](int row, int column) {
        const bool real = from.holds(tile_first_ + row, column);
        const char* source = real ? from.row(tile_first_ + row) + sizeof(Bf16) * column : from.data;
        copy_async<16>(tile.find(row, column), source, real);
      });
    }
    TACET_DEVICE void wait() {
      wait_for_copies();
      fence_async_proxy();
      sync_warpgroup();  // the tensor cores read the whole tile
    }

    /// tile = own·streamedᵀ, or with `add` +=. It ends with the next `add_scores`, and must be settled then.
    TACET_DEVICE void start_scores(Scores& tile, const StreamedRows<StageTile>& streamed, bool add) const {
      if (add) settle_all(tile);
      begin_products();
      TACET_UNROLLED
      for (int k = 0; k < width / 16; ++k)
        start_product(tile.fragments[0], tile_.factor(0, 16 * k), streamed.tile.factor(0, 16 * k),
                      add || k > 0);
    }
    TACET_DEVICE void add_scores(Scores& tile, const StreamedRows<StageTile>& streamed) const {
      start_scores(tile, streamed, true);
      wait_for_products();
      settle_all(tile);
    }

    TACET_DEVICE void add_mix(Output& sum, const Scores& weights,
                              const StreamedRows<StageTile>& streamed) const {
      std::uint32_t a[stage_rows / 16][4];
      TACET_UNROLLED
      for (int n = 0; n < stage_rows / 4; ++n) {
        const float* pair = weights.fragments[0][n / 2] + n % 2 * 2;
        a[n / 4][n % 4] = pack_bf16(pair[0], pair[1]);
        settle(a[n / 4][n % 4]);
      }
      settle_all(sum);
      begin_products();
      TACET_UNROLLED
      for (int k = 0; k < stage_rows / 16; ++k) {
        TACET_UNROLLED
        for (int box = 0; box < StageTile::box_count; ++box) {
          auto& part = reinterpret_cast<WarpgroupSum&>(sum.fragments[0][box * box_side / 8]);
          start_product(part, a[k], streamed.tile.factor(16 * k, box * box_side));
        }
      }
      wait_for_products();
      settle_all(sum);
    }

    /// Goes by way of the tile, so that global memory sees whole rows. It comes last.
    TACET_DEVICE void store(const GlobalMatrix& to, const Output& sum) const {
      sync_warpgroup();  // the products, and the last store, have finished reading what was there
      Output::each([&](int i, int j) {
        if (j % 2 == 0)
          store_aligned(tile_.find(own_first() + row_of(i), column_of(j)),
                        pack_bf16(sum(i, j), sum(i, j + 1)));
      });
      sync_warp();  // a row was written by a quad, and is read by other lanes
      StageTile::each_chunk(own_first(), [&](int row, int column) {
        if (!to.holds(tile_first_ + row, column)) return;
        store_aligned(to.row(tile_first_ + row) + sizeof(Bf16) * column,
                      load_aligned<Chunk>(tile_.find(row, column)));
      });
    }

   private:
    TACET_DEVICE static int own_first() { return warp_index() % group_warps * rows; }
    TACET_DEVICE static void sync_warpgroup() { any_in_warpgroup(false); }

    StageTile& tile_;
    int tile_first_;
  };
};

}  // namespace tacet::kernels::TACET_GPU
