#pragma once

#include "nn/optim/optimiser.h"

namespace tacet {

/// AdamW. With its clipping and its schedule, a step is three kernels whatever the model.
class AdamW final : public Optimiser {
 public:
  /// The parameters must be initialised, and outlive the optimiser.
  AdamW(const Parameters& parameters, const AdamWConfig& config) : Optimiser(parameters, config) {}

 private:
  void update(const internal::OptimiserState& state, const Tensor& flat_gradient) const override;
};

}  // namespace tacet
