#pragma once

#include "engine/tape.h"

namespace tacet {

/// gate·sigmoid(gate)·value, where the last axis holds the gates and then the values.
///   packed: [..., 2·width];  the result: [..., width]
Tensor swiglu(const Tensor& packed);

}  // namespace tacet
