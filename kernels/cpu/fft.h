// The discrete Fourier transform along time, through Eigen's FFT.
#pragma once

#include "kernels/cpu/threads.h"
#include "kernels/math/rows.h"

namespace tacet::kernels {

/// x and y are [B, H, T, D], in f32 or f64. Columns 2c and 2c + 1 are one complex signal. Both directions
/// divide by √T, so each is the other's inverse and its transpose.
struct FourierTransform {
  DType dtype;
  Index batch, heads, length, width;
  Rows x, y;
  bool inverse;
};

void cpu_fourier_transform(ThreadPool& pool, const FourierTransform& call);

}  // namespace tacet::kernels
