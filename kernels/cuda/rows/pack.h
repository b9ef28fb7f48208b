// The number type of row kernels on the GPU: four neighbouring columns in one thread, so that a load moves
// 8 or 16 bytes. It has the vocabulary of kernels/math/number.h, as the CPU's vector does.
#pragma once

#include "kernels/cuda/hardware.h"

// A namespace of its own, where these names hide no scalar ones. Formulas find them by their arguments.
namespace tacet::kernels::TACET_GPU::packed {

inline constexpr int pack_size = 4;

template <class Element>
struct Pack {
  Element at[pack_size];

  Pack() = default;
  TACET_DEVICE Pack(Element a, Element b, Element c, Element d) : at{a, b, c, d} {}
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  TACET_DEVICE Pack(Number x) : Pack(Element(x), Element(x), Element(x), Element(x)) {}
};

using Floats = Pack<float>;
using Bits = Pack<std::uint32_t>;
using Mask = Pack<bool>;

/// Returns the pack whose element i is `element`.
#define TACET_EACH(element)                       \
  const auto of = [&](int i) { return element; }; \
  return { of(0), of(1), of(2), of(3) }

// clang-format off
TACET_DEVICE Floats operator+(Floats a, Floats b) { TACET_EACH(a.at[i] + b.at[i]); }
TACET_DEVICE Floats operator-(Floats a, Floats b) { TACET_EACH(a.at[i] - b.at[i]); }
TACET_DEVICE Floats operator*(Floats a, Floats b) { TACET_EACH(a.at[i] * b.at[i]); }
TACET_DEVICE Floats operator/(Floats a, Floats b) { TACET_EACH(a.at[i] / b.at[i]); }
TACET_DEVICE Floats operator-(Floats a) { TACET_EACH(-a.at[i]); }
TACET_DEVICE Floats& operator+=(Floats& a, Floats b) { return a = a + b; }
TACET_DEVICE Floats& operator-=(Floats& a, Floats b) { return a = a - b; }
TACET_DEVICE Mask operator<(Floats a, Floats b) { TACET_EACH(a.at[i] < b.at[i]); }
TACET_DEVICE Mask operator>(Floats a, Floats b) { return b < a; }
TACET_DEVICE Mask operator==(Floats a, Floats b) { TACET_EACH(a.at[i] == b.at[i]); }
TACET_DEVICE Mask operator&&(Mask a, Mask b) { TACET_EACH(a.at[i] && b.at[i]); }
TACET_DEVICE Mask operator||(Mask a, Mask b) { TACET_EACH(a.at[i] || b.at[i]); }
TACET_DEVICE bool any(Mask test) { return test.at[0] || test.at[1] || test.at[2] || test.at[3]; }
TACET_DEVICE Floats select(Mask test, Floats yes, Floats no) { TACET_EACH(test.at[i] ? yes.at[i] : no.at[i]); }

TACET_DEVICE Floats max(Floats a, Floats b) { TACET_EACH(kernels::max(a.at[i], b.at[i])); }
TACET_DEVICE Floats min(Floats a, Floats b) { TACET_EACH(kernels::min(a.at[i], b.at[i])); }
TACET_DEVICE Floats pow(Floats x, Floats y) { TACET_EACH(kernels::pow(x.at[i], y.at[i])); }
TACET_DEVICE Floats abs(Floats x) { TACET_EACH(kernels::abs(x.at[i])); }
TACET_DEVICE Floats sqrt(Floats x) { TACET_EACH(kernels::sqrt(x.at[i])); }
TACET_DEVICE Floats round(Floats x) { TACET_EACH(kernels::round(x.at[i])); }
TACET_DEVICE Floats reciprocal(Floats x) { TACET_EACH(kernels::reciprocal(x.at[i])); }
TACET_DEVICE Floats exp(Floats x) { TACET_EACH(kernels::exp(x.at[i])); }
TACET_DEVICE Floats exp2(Floats x) { TACET_EACH(kernels::exp2(x.at[i])); }
TACET_DEVICE Floats expm1(Floats x) { TACET_EACH(kernels::expm1(x.at[i])); }
TACET_DEVICE Floats log2(Floats x) { TACET_EACH(kernels::log2(x.at[i])); }
TACET_DEVICE Floats log1p(Floats x) { TACET_EACH(kernels::log1p(x.at[i])); }
TACET_DEVICE Floats sin(Floats x) { TACET_EACH(kernels::sin(x.at[i])); }
TACET_DEVICE Floats cos(Floats x) { TACET_EACH(kernels::cos(x.at[i])); }
TACET_DEVICE Floats normal_cdf(Floats x) { TACET_EACH(kernels::normal_cdf(x.at[i])); }

TACET_DEVICE Bits operator+(Bits a, Bits b) { TACET_EACH(a.at[i] + b.at[i]); }
TACET_DEVICE Bits operator*(Bits a, Bits b) { TACET_EACH(a.at[i] * b.at[i]); }
TACET_DEVICE Bits operator^(Bits a, Bits b) { TACET_EACH(a.at[i] ^ b.at[i]); }
TACET_DEVICE Bits operator&(Bits a, Bits b) { TACET_EACH(a.at[i] & b.at[i]); }
TACET_DEVICE Bits operator|(Bits a, Bits b) { TACET_EACH(a.at[i] | b.at[i]); }
TACET_DEVICE Bits operator>>(Bits a, int places) { TACET_EACH(a.at[i] >> places); }
TACET_DEVICE Mask operator>=(Bits a, Bits b) { TACET_EACH(a.at[i] >= b.at[i]); }
// clang-format on

#undef TACET_EACH

}  // namespace tacet::kernels::TACET_GPU::packed
