// Does a model read the future? Asked by experiment, so that the answer holds for any variant.
#pragma once

#include "nn/models/transformer.h"

namespace tacet {

/// Infinite if there is a NaN, so that no verdict rests on one.
double largest_magnitude(const Tensor& x);

/// Changes the later tokens of random windows, and returns the largest change in an earlier token's output,
/// as a share of the largest output. A causal model gives 0, and one whose outputs are not finite infinity.
double future_leak(const Transformer& model, const Pass& pass = {});

/// The causality test: whether that leak is more than rounding can explain.
bool reads_future(const Transformer& model, const Pass& pass = {});

/// One line that tells the user what that means for the model's loss.
std::string future_warning(const Transformer& model);

}  // namespace tacet
