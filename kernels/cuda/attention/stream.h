// Streams two matrices past a block's rows, through two stages of shared memory: while the warps compute on
// one, the next rows are on their way into the other.
#pragma once

#include "kernels/cuda/attention/job.h"

namespace tacet::kernels::TACET_GPU {

/// Rows of k and v, or of q and dy, with a `Note` of further numbers for each.
template <class Engine, class Note>
struct Stage {
  typename Engine::Panel scored, mixed;  // k or q;  v or dy
  Note notes[Engine::panel_rows];
};

/// The streamed rows that a warp takes on at once. They are the columns of its tile.
template <class Engine, class Note>
struct Step {
  int first;
  Slab<typename Engine::Panel> scored, mixed;
  const Note* notes;

  TACET_DEVICE const Note& note(int slot) const { return notes[column_of(slot)]; }
};

/// `Notes` has a type `Note`, and `fetch<count>(to, first)`, which starts to copy that many.
template <class Engine, class Notes>
struct Stream {
  using Note = typename Notes::Note;
  static constexpr int panel_rows = Engine::panel_rows;

  Stage<Engine, Note>* stages;  // [2]
  Matrix scored, mixed;
  Notes notes;
  Span of_block, of_warp;  // no row of the block, or of the warp, meets a column outside

  /// Comes before each `sweep`, as early as it can, so that other work hides the first copy's journey.
  TACET_DEVICE void start() const {
    if (first_panel() < of_block.end) fetch(stages[0], first_panel());
  }

  /// Calls visit(step) for every `count` columns that this warp meets. The whole block must call it.
  template <int count, class Visit>
  TACET_DEVICE void sweep(Visit visit) const {
    int turn = 0;
    TACET_ROLLED
    for (int first = first_panel(); first < of_block.end; first += panel_rows, turn ^= 1) {
      wait_for_copies();
      // One barrier does two jobs. Every thread's part of this stage has landed, so all may read it;
      // and every warp has left the other stage, so it may be overwritten.
      sync_block();
      if (first + panel_rows < of_block.end) fetch(stages[turn ^ 1], first + panel_rows);
      const Stage<Engine, Note>& stage = stages[turn];
      TACET_ROLLED
      for (int offset = 0; offset < panel_rows; offset += count) {
        const int column = first + offset;
        if (column >= of_warp.end || column + count <= of_warp.begin) continue;
        visit(Step<Engine, Note>{column,
                                 {scored, column, stage.scored, offset},
                                 {mixed, column, stage.mixed, offset},
                                 stage.notes + offset});
      }
    }
  }

  /// `start`, for a further sweep.
  TACET_DEVICE void restart() const {
    sync_block();  // a slow warp may still be reading the last sweep's rows from stage 0
    start();
  }

  TACET_DEVICE int first_panel() const { return of_block.begin & -panel_rows; }
  TACET_DEVICE void fetch(Stage<Engine, Note>& stage, int first) const {
    Engine::fetch(stage.scored, scored, first);
    Engine::fetch(stage.mixed, mixed, first);
    notes.template fetch<panel_rows>(stage.notes, first);
  }
};

}  // namespace tacet::kernels::TACET_GPU
