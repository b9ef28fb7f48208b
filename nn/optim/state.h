// Internal: what an optimiser's `update` works on.
#pragma once

#include "nn/optim/optimiser.h"

namespace tacet::internal {

struct OptimiserState {
  const Parameters& parameters;
  AdamWConfig config;
  Tensor first, second;  // the gradient's moments, laid out like Parameters::flat
  Tensor clock;
  Tensor factors;   // this step's rate, clipping and bias corrections; see kernels/math/rows/adamw.h
  Tensor norm_sum;  // for watch_for_divergence
};

/// AdamW's update of the weights from `begin` up to `end` of the flat buffer.
void adamw_update(const OptimiserState& state, const Tensor& flat_gradient, Index begin, Index end);

}  // namespace tacet::internal
