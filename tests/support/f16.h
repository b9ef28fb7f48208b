// IEEE half precision in software, for the emulator and the virtual card.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace tacet::testing {

inline float float_of_f16(std::uint16_t bits) {
  const std::uint32_t size = bits & 0x7FFFU;
  float x = std::bit_cast<float>((size << 13) + ((127U - 15U) << 23));  // only the exponent's bias differs
  if (size < 0x400) x = static_cast<float>(size) * 0x1p-24F;
  if (size >= 0x7C00) x = size == 0x7C00 ? HUGE_VALF : NAN;
  return size == bits ? x : -x;
}

/// Rounds to nearest, ties to even.
inline std::uint16_t f16_of_float(float x) {
  if (std::isnan(x)) return 0x7FFF;
  const float size = std::min(std::fabs(x), 0x1p16F);  // which is where infinity starts
  const int exponent = std::ilogb(std::max(size, 0x1p-14F));
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return static_cast<std::uint16_t>((exponent + 14) * 0x400 + steps + (std::signbit(x) ? 0x8000 : 0));
}

}  // namespace tacet::testing
