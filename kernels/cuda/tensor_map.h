// How Hopper's copy engine is told where a tensor lies.
#pragma once

#include "kernels/cuda/namespace.h"
#include "kernels/math/rows.h"

namespace tacet::kernels::TACET_GPU {

/// The copy engine moves a *box* of this many rows and columns of bf16 at a time. A row of it is 128 bytes.
inline constexpr int box_side = 64;

/// Only the driver and the hardware know what is inside.
struct alignas(64) TensorMap {
  std::uint64_t words[16];
};

/// A [B, H, T, width] of bf16.
struct MappedTensor {
  Rows rows;
  Index batch, heads, length, width;
};

/// The tensor's address and strides must be multiples of 16 bytes.
TensorMap make_tensor_map(const MappedTensor& tensor);

}  // namespace tacet::kernels::TACET_GPU
