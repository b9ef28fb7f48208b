// Internal: a Dropout as kernels take it.
#pragma once

#include "kernels/math/random.h"
#include "ops/dropout.h"

namespace tacet::internal {

/// For a tensor shaped like x, seen as rows of its last axis. `how` must outlive the kernel's launch.
kernels::DropoutMask dropout_mask(const Dropout& how, const Tensor& x);

}  // namespace tacet::internal
