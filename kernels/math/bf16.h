// bf16: the upper half of a float. It is a storage format; arithmetic happens in float.
#pragma once

#include <cstring>

#include "kernels/math/number.h"

namespace tacet::kernels {

struct Bf16 {
  std::uint16_t bits;

  Bf16() = default;

  /// Rounds to nearest, ties to even. NaN stays NaN.
  TACET_INLINE explicit Bf16(float value) : bits(0) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    std::uint32_t word = 0;
    memcpy(&word, &value, sizeof word);
    const std::uint32_t rounded = word + 0x7FFFU + ((word >> 16) & 1U);
    const bool is_nan = (word & 0x7FFFFFFFU) > 0x7F800000U;
    bits = static_cast<std::uint16_t>(is_nan ? 0x7FFFU : rounded >> 16);
#endif
  }

  TACET_INLINE operator float() const {
    const std::uint32_t word = static_cast<std::uint32_t>(bits) << 16;
    float value = 0;
    memcpy(&value, &word, sizeof value);
    return value;
  }
};

/// No tensor holds f16. This only names the other type that the GPU's tensor cores multiply.
struct F16;

/// The C++ counterpart of `wide(DType)`.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

}  // namespace tacet::kernels
