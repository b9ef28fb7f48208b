// The one rule for a gradient that is not finite: it changes no weight, and training stops.
#pragma once

#include <stdexcept>
#include <string>

#include "engine/tensor.h"

namespace tacet {

/// Training has met a loss or a gradient that is not finite. That is not bad input, so it is no Error.
class Diverged : public std::runtime_error {
 public:
  /// Internal: `what` is not finite at that step. `blame` comes from formula::blame_for.
  Diverged(Index at, const std::string& what, const std::string& blame = "");
  /// Internal: with a message of its own.
  Diverged(const std::string& message, Index at) : std::runtime_error(message), step(at) {}

  Index step;  // counted from 1
};

namespace internal {

/// Throws Diverged if `norm` is not finite. It does not wait for the GPU: there it adds the norm to
/// `norm_sum`, which starts at 0, and that is read when the host next waits.
void watch_gradient_norm(const Tensor& norm, const Tensor& norm_sum, const Tensor& clock);

}  // namespace internal
}  // namespace tacet
