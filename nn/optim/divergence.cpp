#include "nn/optim/divergence.h"

#include <cmath>

#include "engine/check.h"
#include "engine/context.h"
#include "engine/map.h"

namespace tacet {

Diverged::Diverged(Index at, const std::string& what, const std::string& blame)
    : Diverged(fmt::format("training diverged at step {}: the {} is not finite{}", at, what,
                           blame.empty() ? "; try a lower learning rate" : blame),
               at) {}

namespace internal {

void watch_gradient_norm(const Tensor& norm, const Tensor& norm_sum, const Tensor& clock) {
  if (norm.device() == Device::cpu) {
    if (!std::isfinite(norm.item())) throw Diverged(clock.values<Index>()[0], "gradient");
    return;
  }
  map_into(norm_sum, kernels::Op::add, {norm_sum}, {norm});
  current_context().check_after_next_wait(norm_sum.data(), [norm_sum, clock] {
    if (std::isfinite(norm_sum.item())) return;
    norm_sum.fill(0);
    const Index step = clock.values<Index>()[0];
    throw Diverged(
        fmt::format("training diverged by step {}: a gradient is not finite; try a lower learning rate",
                    step),
        step);
  });
}

}  // namespace internal
}  // namespace tacet
