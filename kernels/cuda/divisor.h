// Divides numbers below 2³¹ by a multiplication and a shift. A GPU has no integer division, and the
// routine that stands in for it costs more than a short row does.
#pragma once

#include "kernels/cuda/hardware.h"

namespace tacet::kernels::TACET_GPU {

struct Divisor {
  unsigned value, shift = 0, multiplier;

  explicit Divisor(Index by) : value(static_cast<unsigned>(lesser(by, Index{1} << 31))) {
    while ((Index{1} << shift) < value) ++shift;
    multiplier = static_cast<unsigned>((((Index{1} << shift) - value) << 32) / value + 1);
  }

  TACET_DEVICE unsigned quotient(unsigned x) const { return (multiply_high(x, multiplier) + x) >> shift; }

  /// Leaves the quotient in x, and returns the remainder.
  TACET_DEVICE unsigned take_from(unsigned& x) const {
    const unsigned whole = x;
    x = quotient(whole);
    return whole - x * value;
  }
};

}  // namespace tacet::kernels::TACET_GPU
