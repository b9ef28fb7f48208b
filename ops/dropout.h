#pragma once

#include "engine/tape.h"

namespace tacet {

/// Which elements to drop is a function of these fields and of the element's place, on every device.
struct Dropout {
  double rate = 0;
  std::uint64_t seed = 0;
  Tensor clock;              // optional: one i32 on the data's device, such as the optimiser's step count
  Index first_sequence = 0;  // where this batch starts within a larger one that was cut up

  /// The same with other bits, for another place in a model.
  Dropout at(Index site) const;
};

/// Zeroes a share of x and scales the rest up, so that the mean stays. The first axis is the batch.
Tensor dropout(const Tensor& x, const Dropout& how);

}  // namespace tacet
