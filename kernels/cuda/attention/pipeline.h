// Streams two matrices past a block's rows, through two stages of shared memory: while the warps compute on
// one, the next rows are on their way into the other.
#pragma once

#include "kernels/cuda/attention/job.h"

namespace tacet::kernels::TACET_GPU {

/// Rows of k and v, or of q and dy, and `Notes` with further numbers for each row.
template <class Mma, class Notes>
struct Stage {
  typename Mma::StageTile for_scores;  // k or q
  typename Mma::StageTile for_values;  // v or dy
  Notes notes;
  // Often empty. But with [[no_unique_address]], nvcc 13.0 steps through the stages at twice their size.
  typename Mma::Barriers barriers;
};

/// A block's shared memory: the stages, and the own rows of each group of warps that multiply together.
///
/// If a policy moves its own rows on to registers, they need no memory of their own. The second stage is then
/// reused twice: first to load those rows, and at the end to write the result. So their `wait` must come
/// before the first `for_each_tile`. The memory saved lets two blocks fit a GeForce's multiprocessor.
template <class Mma, class Notes, class GroupMemory>
struct BlockMemory {
  static constexpr bool borrows = Mma::borrows_stage;
  static constexpr int own_bytes = Mma::block_warps / Mma::group_warps * sizeof(GroupMemory);
  static constexpr int bytes = Mma::stages * sizeof(Stage<Mma, Notes>) + (borrows ? 0 : own_bytes);
  static_assert(!borrows || own_bytes <= sizeof(Stage<Mma, Notes>));
  static_assert(bytes <= Mma::most_shared_bytes);

  TACET_DEVICE static Stage<Mma, Notes>* stages() { return static_cast<Stage<Mma, Notes>*>(shared_memory()); }
  TACET_DEVICE static GroupMemory& of_group() {
    return reinterpret_cast<GroupMemory*>(stages() + (borrows ? 1 : Mma::stages))[Mma::group_index()];
  }
  /// Call it after the last pass and before `store`, which writes the result into the group's memory.
  TACET_DEVICE static void take_back() {
    if (borrows) sync_block();  // a slow warp may still be reading the second stage
  }
};

/// The streamed rows that a warp takes on at once. They are the columns of its tile.
template <class Mma, class Notes>
struct Step {
  int first;
  StreamedRows<typename Mma::StageTile> for_scores, for_values;
  const Notes& notes;
  int offset;  // within the stage

  TACET_DEVICE decltype(auto) note(int j) const { return notes[offset + column_of(j)]; }
};

/// What streams past a block.
struct Streams {
  GlobalMatrix for_scores, for_values;
  const TensorMap* maps;  // the whole of both tensors, for the copy engine
  int b, h;               // within those
  Span<int> of_block;     // the spans of OwnRows; this one starts at a whole stage
  Span<int> of_group;
  unsigned one_matrix;  // the keys are their own values, and are fetched once

  /// Calls visit(step) for every `columns` rows of a stage that this group of warps meets.
  template <int columns, class Mma, class Notes, class Mask, class Visit>
  TACET_DEVICE void visit_stage(const Stage<Mma, Notes>& stage, int first, const Mask& mask,
                                Visit& visit) const {
    const typename Mma::StageTile& values = one_matrix != 0 ? stage.for_scores : stage.for_values;
    TACET_ROLLED
    for (int offset = 0; offset < Mma::stage_rows; offset += columns) {
      const int column = first + offset;
      const bool is_needed = column < of_group.end && column + columns > of_group.begin;
      if (!is_needed && !mask.template shows_some<Mma>(column)) continue;
      visit(Step<Mma, Notes>{column,
                             {for_scores, column, stage.for_scores, offset},
                             {for_values, column, values, offset},
                             stage.notes,
                             offset});
    }
  }
};

/// All of a block's threads fetch, and meet at a barrier for each stage. `NoteSource` has a type `Notes`, and
/// `fetch<threads>(notes, first)`, with which the block's first threads start to fill them.
template <class Mma, class NoteSource>
class LockstepPipeline {
 public:
  using Notes = typename NoteSource::Notes;

  TACET_DEVICE LockstepPipeline(Stage<Mma, Notes>* stages, const Streams& streams, const NoteSource& notes)
      : stages_(stages),
        streams_(streams),
        score_copier_(streams.for_scores),
        value_copier_(streams.for_values),
        notes_(notes) {}

  /// Starts the first copy. Call it as early as possible, so that other work is done while the copy runs.
  TACET_DEVICE void start() const {
    if (streams_.of_block.begin < streams_.of_block.end) fetch(stages_[0], streams_.of_block.begin);
  }

  /// `start`, for a further pass.
  TACET_DEVICE void restart() const {
    sync_block();  // a slow warp may still be reading the last pass's rows from stage 0
    start();
  }

  /// Calls visit(step) for every `columns` columns that this warp meets. The whole block must call it.
  template <int columns, class Mask, class Visit>
  TACET_DEVICE void for_each_tile(const Mask& mask, Visit visit) const {
    const int end = streams_.of_block.end;
    int current = 0;
    TACET_ROLLED
    for (int first = streams_.of_block.begin; first < end; first += Mma::stage_rows, current ^= 1) {
      wait_for_copies();
      // One barrier does two jobs. Every thread's part of this stage has landed, so all may read it;
      // and every warp has left the other stage, or taken its own rows out of it, so it may be overwritten.
      sync_block();
      if (first + Mma::stage_rows < end) fetch(stages_[current ^ 1], first + Mma::stage_rows);
      streams_.visit_stage<columns>(stages_[current], first, mask, visit);
    }
  }

 private:
  TACET_DEVICE void fetch(Stage<Mma, Notes>& stage, int first) const {
    score_copier_.fetch(stage.for_scores, first);
    if (streams_.one_matrix == 0) value_copier_.fetch(stage.for_values, first);
    notes_.template fetch<Mma::block_warps * warp_lanes>(stage.notes, first);
  }

  Stage<Mma, Notes>* stages_;
  Streams streams_;
  typename Mma::StageCopier score_copier_, value_copier_;
  NoteSource notes_;
};

}  // namespace tacet::kernels::TACET_GPU
