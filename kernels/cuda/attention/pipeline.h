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
};

/// A block's shared memory. Rows that move on to registers only pass through, so they borrow the second
/// stage, which is first filled after they have left: their `wait` must come before the first `sweep`. That
/// lets two blocks fit a GeForce's multiprocessor.
template <class Mma, class Notes, class WarpMemory>
struct BlockMemory {
  static constexpr bool borrows = Mma::keeps_rows_in_registers;
  static_assert(!borrows || block_warps * sizeof(WarpMemory) <= sizeof(Stage<Mma, Notes>));
  static constexpr int bytes =
      2 * sizeof(Stage<Mma, Notes>) + (borrows ? 0 : block_warps * sizeof(WarpMemory));

  TACET_DEVICE static Stage<Mma, Notes>* stages() { return static_cast<Stage<Mma, Notes>*>(shared_memory()); }
  TACET_DEVICE static WarpMemory& of_warp() {
    return reinterpret_cast<WarpMemory*>(stages() + (borrows ? 1 : 2))[warp_index()];
  }
  /// Comes between the last sweep and the storing of a result, which passes through the warp's memory.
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

/// `NoteSource` has a type `Notes`, and `fetch(notes, first)`, which starts to fill them.
template <class Mma, class NoteSource>
class Pipeline {
 public:
  using Notes = typename NoteSource::Notes;

  /// The spans are those of OwnRows. The block's starts at a whole stage.
  TACET_DEVICE Pipeline(Stage<Mma, Notes>* stages, const GlobalMatrix& for_scores,
                        const GlobalMatrix& for_values, const NoteSource& notes, Span<int> of_block,
                        Span<int> of_warp, bool one_matrix)
      : stages_(stages),
        for_scores_(for_scores),
        for_values_(for_values),
        score_copier_(for_scores),
        value_copier_(for_values),
        notes_(notes),
        of_block_(of_block),
        of_warp_(of_warp),
        one_matrix_(opaque(one_matrix ? 1U : 0U)) {}

  /// Comes before each `sweep`, as early as it can, so that other work hides the first copy's journey.
  TACET_DEVICE void start() const {
    if (of_block_.begin < of_block_.end) fetch(stages_[0], of_block_.begin);
  }

  /// `start`, for a further sweep.
  TACET_DEVICE void restart() const {
    sync_block();  // a slow warp may still be reading the last sweep's rows from stage 0
    start();
  }

  /// Calls visit(step) for every `columns` columns that this warp meets. The whole block must call it.
  template <int columns, class Mask, class Visit>
  TACET_DEVICE void sweep(const Mask& mask, Visit visit) const {
    int current = 0;
    TACET_ROLLED
    for (int first = of_block_.begin; first < of_block_.end; first += Mma::stage_rows, current ^= 1) {
      wait_for_copies();
      // One barrier does two jobs. Every thread's part of this stage has landed, so all may read it;
      // and every warp has left the other stage, or taken its own rows out of it, so it may be overwritten.
      sync_block();
      if (first + Mma::stage_rows < of_block_.end) fetch(stages_[current ^ 1], first + Mma::stage_rows);
      const Stage<Mma, Notes>& stage = stages_[current];
      const typename Mma::StageTile& values = one_matrix_ != 0 ? stage.for_scores : stage.for_values;
      TACET_ROLLED
      for (int offset = 0; offset < Mma::stage_rows; offset += columns) {
        const int column = first + offset;
        const bool is_needed = column < of_warp_.end && column + columns > of_warp_.begin;
        if (!is_needed && !mask.shows_some(column)) continue;
        visit(Step<Mma, Notes>{column,
                               {for_scores_, column, stage.for_scores, offset},
                               {for_values_, column, values, offset},
                               stage.notes,
                               offset});
      }
    }
  }

 private:
  TACET_DEVICE void fetch(Stage<Mma, Notes>& stage, int first) const {
    score_copier_.fetch(stage.for_scores, first);
    if (one_matrix_ == 0) value_copier_.fetch(stage.for_values, first);
    notes_.fetch(stage.notes, first);
  }

  Stage<Mma, Notes>* stages_;
  GlobalMatrix for_scores_, for_values_;
  typename Mma::StageCopier score_copier_, value_copier_;
  NoteSource notes_;
  Span<int> of_block_, of_warp_;
  unsigned one_matrix_;  // the keys are their own values, and are fetched once
};

}  // namespace tacet::kernels::TACET_GPU
