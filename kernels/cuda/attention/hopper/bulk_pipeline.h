// The pipeline of pipeline.h, for Hopper. The copy engine fills a ring of stages, and each stage has barriers
// of its own in the place of the block's. So a block's warpgroups drift apart, and one computes its weights
// while another has the tensor cores.
#pragma once

#include "kernels/cuda/attention/pipeline.h"
#include "kernels/cuda/hopper.h"

namespace tacet::kernels::TACET_GPU {

/// Each ends one phase for every time round the ring.
struct StageBarriers {
  PhaseBarrier filled;   // the first warp has written the notes, and all copies have landed
  PhaseBarrier emptied;  // every warp has left the stage
};

template <class Mma, class NoteSource>
class BulkPipeline {
 public:
  using Notes = typename NoteSource::Notes;

  TACET_DEVICE BulkPipeline(Stage<Mma, Notes>* stages, const Streams& streams, const NoteSource& notes)
      : stages_(stages), streams_(streams), notes_(notes) {}

  TACET_DEVICE void start() const {
    each_barrier([](PhaseBarrier& barrier, int arrivals) { barrier.create(arrivals); });
    fence_async_proxy();
    sync_block();  // nobody may use a barrier before it is there
    TACET_ROLLED
    for (unsigned turn = 0; turn < Mma::stages_ahead; ++turn) fetch(turn);
  }

  TACET_DEVICE void restart() const {
    sync_block();  // a slow warp may still be in the last pass
    each_barrier([](PhaseBarrier& barrier, int) { barrier.destroy(); });
    start();
  }

  template <int columns, class Mask, class Visit>
  TACET_DEVICE void for_each_tile(const Mask& mask, Visit visit) const {
    TACET_ROLLED
    for (unsigned turn = 0; first_row(turn) < streams_.of_block.end; ++turn) {
      fetch(turn + Mma::stages_ahead);
      Stage<Mma, Notes>& stage = stages_[turn % Mma::stages];
      stage.barriers.filled.wait(turn / Mma::stages);
      streams_.visit_stage<columns>(stage, first_row(turn), mask, visit);
      sync_warp();  // every lane has finished with the stage before lane 0 reports it
      if (lane_index() == 0) stage.barriers.emptied.arrive();
    }
  }

 private:
  TACET_DEVICE int first_row(unsigned turn) const {
    return streams_.of_block.begin + static_cast<int>(turn) * Mma::stage_rows;
  }

  /// One thread calls use(barrier, the arrivals that end its phase).
  template <class Use>
  TACET_DEVICE void each_barrier(Use use) const {
    if (thread_index() != 0) return;
    TACET_UNROLLED
    for (int n = 0; n < Mma::stages; ++n) {
      use(stages_[n].barriers.filled, warp_lanes);
      use(stages_[n].barriers.emptied, Mma::block_warps);
    }
  }

  /// The first warp does it beside its own work. A warp that did nothing else would take as many registers
  /// from the others as a whole warpgroup.
  TACET_DEVICE void fetch(unsigned turn) const {
    const int first = first_row(turn);
    if (warp_index() != 0 || first >= streams_.of_block.end) return;
    Stage<Mma, Notes>& stage = stages_[turn % Mma::stages];
    PhaseBarrier& filled = stage.barriers.filled;
    if (turn >= Mma::stages) stage.barriers.emptied.wait(turn / Mma::stages - 1);
    if (lane_index() == 0) {
      fetch_tile(stage.for_scores, streams_.maps[0], first, filled);
      if (streams_.one_matrix == 0) fetch_tile(stage.for_values, streams_.maps[1], first, filled);
    }
    notes_.template fetch<warp_lanes>(stage.notes, first);
    if constexpr (NoteSource::copies) filled.expect_copies();
    filled.arrive();
  }

  TACET_DEVICE void fetch_tile(typename Mma::StageTile& tile, const TensorMap& map, int first,
                               PhaseBarrier& filled) const {
    filled.expect_bytes(sizeof tile);
    TACET_UNROLLED
    for (int box = 0; box < Mma::StageTile::box_count; ++box)
      copy_box(tile.boxes[box], map, streams_.b, streams_.h, first, box * box_side, filled);
  }

  Stage<Mma, Notes>* stages_;
  Streams streams_;
  NoteSource notes_;
};

}  // namespace tacet::kernels::TACET_GPU
