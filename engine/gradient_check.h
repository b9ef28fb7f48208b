#pragma once

#include <functional>

#include "engine/tensor.h"

namespace tacet {

/// Compares the tape's gradient of `function` with finite differences, and returns the worst relative error.
/// Right gradients give about 1e-7 or less; a NaN anywhere gives infinity.
///
/// `variables` are f64 tensors from `variable`, which `function` reads; they are nudged in place and put
/// back. The result gets a random upstream gradient, since a plain sum would hide a broken softmax. A small
/// variable is checked element by element, and a larger one along that many random `directions`.
double gradient_error(const std::function<Tensor()>& function, const std::vector<Tensor>& variables,
                      int directions = 8, std::uint64_t seed = 0);

}  // namespace tacet
