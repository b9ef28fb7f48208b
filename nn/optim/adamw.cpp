#include "nn/optim/adamw.h"

#include "engine/launch.h"
#include "kernels/math/rows/adamw.h"
#include "nn/optim/state.h"

namespace tacet {

void AdamW::update(const internal::OptimiserState& state, const Tensor& flat_gradient) const {
  internal::adamw_update(state, flat_gradient, 0, flat_gradient.count());
}

void internal::adamw_update(const OptimiserState& state, const Tensor& flat_gradient, Index begin,
                            Index end) {
  const Index size = end - begin;
  const auto part = [&](const Tensor& flat) { return rows(flat.strided({size}, {1}, begin)); };
  const kernels::Grid grid{1, 1, 1, kernels::ceil_div(size, kernels::part_width), kernels::part_width};
  launch(flat_gradient.device(), flat_gradient.dtype(), grid,
         kernels::AdamUpdate{.weights = part(state.parameters.flat()),
                             .gradients = part(flat_gradient),
                             .first = part(state.first),
                             .second = part(state.second),
                             .factors = rows(state.factors),
                             .size = size,
                             .decayed = state.parameters.decaying() - begin,
                             .beta1 = state.config.beta1,
                             .beta2 = state.config.beta2,
                             .decay = state.config.decay,
                             .epsilon = 1e-8});
}

}  // namespace tacet
