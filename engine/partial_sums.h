// Internal: gradients that arrive as partial sums. A model has dozens of small ones, for its gains and
// biases, and on a GPU each launch costs more than such a sum does. So `backward` keeps them, and sums them
// all together.
#pragma once

#include <vector>

#include "engine/tensor.h"

namespace tacet::internal {

/// out = factor · the sum of the rows.      rows: [N, out.count()];  both are contiguous, and `out` has the
/// wide type
struct PartialSums {
  Tensor rows, out;
  double factor = 1;
};

/// Up to 64 sums of one type share their launches, and each adds in the order that it would alone. All are on
/// one device.
void sum_together(std::vector<PartialSums> sums);

}  // namespace tacet::internal
