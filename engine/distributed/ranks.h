// Data-parallel training: the processes ("ranks") that a launcher such as mpirun started together.
// Without a launcher there is one rank, and these functions do nothing.
//
// Every rank must make the last three calls in the same order. If a rank ends early, the next such call
// throws on all the others, so that none waits for ever.
#pragma once

#include "engine/tensor.h"

namespace tacet {

/// From 0 to rank_count() − 1. Under a launcher, a build without MPI throws here.
int this_rank();
int rank_count();

/// Replaces the values of a contiguous f32 or f64 tensor with their mean over all ranks.
/// It fits `TrainerConfig::average`.
void average_over_ranks(const Tensor& tensor);

/// True on every rank if `says_so` is true on any.
bool any_rank(bool says_so);

/// Returns when every rank has called it.
void wait_for_ranks();

}  // namespace tacet
