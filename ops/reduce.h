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

}  // namespace tacet
