// Matrix products.
#pragma once

#include "engine/tape.h"

namespace tacet {

/// [..., M, K] · [..., K, N]. The leading axes broadcast, and b is converted to a's type.
Tensor matmul(const Tensor& a, const Tensor& b);

/// x·weightᵀ + bias.      x: [..., in],  weight: [out, in],  bias: [out]
/// With bf16 data the weight may be f32: it is rounded for the product, and its gradient is f32.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

namespace internal {

/// c = a·b + bias, or c += a·b, off the tape. All have the same leading axes, and c's rows are packed.
void multiply_into(const Tensor& c, const Tensor& a, const Tensor& b, const Tensor& bias = {},
                   bool accumulate = false);

/// a·b, off the tape, where that is known to be symmetric. In f32 and up to 512 rows, the CPU computes
/// only one triangle.
Tensor symmetric_product(const Tensor& a, const Tensor& b);

}  // namespace internal
}  // namespace tacet
