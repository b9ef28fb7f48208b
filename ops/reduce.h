// Sums and maxima. A reduced axis stays, with size 1, so that the result broadcasts back. bf16 gives f32.
#pragma once

#include "engine/tape.h"

namespace tacet {

Tensor sum(const Tensor& x, int axis);
Tensor mean(const Tensor& x, int axis);
/// The gradient goes to the first of equal maxima.
Tensor amax(const Tensor& x, int axis);

/// Over everything, to a tensor with no axes.
Tensor sum(const Tensor& x);
Tensor mean(const Tensor& x);

/// Undoes a broadcast: sums over every axis along which `shape` would repeat to fill x.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// Σ x·y along the last axis, for tensors of one shape with up to four axes.
Tensor dot(const Tensor& x, const Tensor& y);

/// Along the last axis.
Tensor softmax(const Tensor& x);

namespace internal {

/// For a closure whose input x has the gradient `factor` · Σ parts, where `parts` is contiguous, and is a
/// whole number of arrays like x. Returns that gradient; or none, if `backward` will add it later or x needs
/// none.
Tensor gradient_from_parts(const Tensor& x, const Tensor& parts, double factor = 1);

}  // namespace internal
}  // namespace tacet
