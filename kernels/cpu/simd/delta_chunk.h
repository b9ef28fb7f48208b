// What the delta rule's forward and backward passes share: one chunk of steps, in a worker's own memory.
// docs/guide/delta-rule.md derives both passes, and has the letters that are used here.
//
// A fade is only ever multiplied by: there is no logarithm and no division. So nothing overflows under strong
// fading, and a fade of exactly 0 is no special case.
//
// The inner loops take their matrices by value. The compiler must assume that a vector store can overwrite
// any member, and would load the pointers and strides again after each.
#pragma once

#include "kernels/cpu/simd/entries.h"
#include "kernels/cpu/simd/factor.h"

namespace tacet::kernels::TACET_TARGET {

/// Steps in a chunk. The work on its pairs of steps grows with this, and the work on the state does not.
inline constexpr Index chunk_steps = 16;

/// Deals out a worker's scratch as matrices. With null `memory` it only measures.
class Shelf {
 public:
  explicit Shelf(void* memory) : memory_(static_cast<Real*>(memory)) {}

  Vectors take(Index rows, Index columns) {
    const Vectors taken{memory_ != nullptr ? memory_ + used_ : nullptr, round_up(columns, lanes)};
    used_ += rows * taken.row_stride;
    return taken;
  }
  std::size_t bytes() const { return round_up(used_, 64) * sizeof(Real); }

 private:
  Real* memory_;
  Index used_ = 0;
};

TACET_INLINE Vectors from_row(Vectors x, Index row) { return {x.row(row), x.row_stride}; }

/// Multiplies each row of x by its own factor.
void scale_rows(Vectors x, const Real* factors, Index rows);

/// A last, short chunk is filled up with steps that do nothing.
class Chunk {
 public:
  /// The chunk that it will take next lies `ahead` steps from the present one.
  Chunk(const DeltaRule& rule, Shelf& shelf, Index ahead);

  /// Takes the steps from `first` on, and works out all of the following.
  void load_from(At first);

  /// One row for each step, from and to a tensor.
  void copy_in(Vectors to, const WideRows& from, Index width) const;
  void copy_out(const WideRows& to, Vectors from, Index width) const;

  const DeltaRule& rule;
  At at;
  Index count = 0;

  /// q reads the state, and so does e. They are stacked, so that one product serves both.
  const Index readers = rule.e ? 2 * chunk_steps : chunk_steps;
  Vectors reads;        // [readers, Dk]: Q over E
  Vectors keys, fades;  // [steps, Dk]
  Vectors faded_reads;  // Q̃ over Ẽ: faded from the chunk's start to their own step
  Vectors faded_keys;   // K̂: faded from their own step to the chunk's end
  Real* whole_fade;     // [Dk]: over all of the chunk
  Vectors pairs;        // [readers, steps]: M over A. Only j ≤ i of M has a meaning, and j < i of A.

 private:
  void prefetch(const WideRows& rows, Index width) const;
  void load_fades();

  Index ahead_;
  Vectors keys_t_;  // [Dk, steps]
};

}  // namespace tacet::kernels::TACET_TARGET
