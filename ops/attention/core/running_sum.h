// Internal: running sums, for formulas.
#pragma once

#include "engine/tape.h"

namespace tacet::internal {

/// Along the last axis, each element becomes the sum of the earlier ones in its document; with direction −1,
/// of the later ones. x has a wide type. `documents` is optional, as Masking has them.
Tensor running_sum(const Tensor& x, const Tensor& documents, Index direction, bool includes_own);

}  // namespace tacet::internal
