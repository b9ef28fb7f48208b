// Internal: applying an elementwise function, without the tape.
#pragma once

#include "engine/tensor.h"
#include "kernels/math/rows/elementwise.h"

namespace tacet::internal {

/// A tensor, or else a constant.
struct MapInput {
  Tensor tensor;
  double constant = 0;
};

/// out = function(x, y, z). The inputs have out's type and device and broadcast to it; one may be `out`
/// itself.
void map_into(const Tensor& out, kernels::Op function, const MapInput& x, const MapInput& y = {},
              const MapInput& z = {});

}  // namespace tacet::internal
