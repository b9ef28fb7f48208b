#pragma once

#include "ops/dropout.h"

namespace tacet {

/// gain·(x − mean)/√(variance + epsilon) + bias, along the last axis.      gain, bias: [width]
Tensor layer_norm(const Tensor& x, const Tensor& gain, const Tensor& bias = {}, double epsilon = 1e-5);

/// gain·x/√(mean(x²) + epsilon), along the last axis.
Tensor rms_norm(const Tensor& x, const Tensor& gain, double epsilon = 1e-5);

enum class Norm { layer, rms };

struct NormedSum {
  Tensor sum, normed;
};

/// The joint between two sublayers of a pre-norm transformer, in one pass over memory:
///   sum = x + dropout(branch),   normed = norm(sum)
/// `normed` has type `dtype`; `sum` has its wide type, so a bf16 model keeps an f32 residual stream.
/// `branch` may be undefined.
NormedSum add_norm(const Tensor& x, const Tensor& branch, const Dropout& how, const Tensor& gain,
                   const Tensor& bias, DType dtype, double epsilon = 1e-5, Norm kind = Norm::layer);

namespace internal {

/// `rms_norm` of x: [B, H, T, D], in place in a packed projection, and with no copy in the wide type.
Tensor head_norm(const Tensor& x, const Tensor& gain, double epsilon);

}  // namespace internal
}  // namespace tacet
