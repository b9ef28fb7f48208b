// A vector of floats with the vocabulary of kernels/math/number.h, on top of xsimd.
#pragma once

#include <bit>
#include <xsimd/xsimd.hpp>

#include "kernels/math/number.h"

namespace tacet::kernels::TACET_TARGET {

using Floats = xsimd::batch<float>;
using Words = xsimd::batch<std::int32_t>;

struct Mask {
  xsimd::batch_bool<float> lanes;
};

struct Vec {
  Floats lanes;

  Vec() = default;
  TACET_INLINE Vec(Floats values) : lanes(values) {}
  template <class Number>
  requires std::is_arithmetic_v<Number> TACET_INLINE Vec(Number value) : lanes(static_cast<float>(value)) {}
};

/// 32 random bits in each lane.
struct Bits {
  xsimd::batch<std::uint32_t> lanes;

  TACET_INLINE Bits(xsimd::batch<std::uint32_t> values) : lanes(values) {}
  TACET_INLINE Bits(std::uint32_t value) : lanes(value) {}
};

// On Arm, xsimd 8 only approximates these two, though the processor has both.
#ifdef __aarch64__
TACET_INLINE Vec operator/(Vec a, Vec b) { return Floats(vdivq_f32(a.lanes, b.lanes)); }
TACET_INLINE Vec sqrt(Vec x) { return Floats(vsqrtq_f32(x.lanes)); }
#else
TACET_INLINE Vec operator/(Vec a, Vec b) { return a.lanes / b.lanes; }
TACET_INLINE Vec sqrt(Vec x) { return xsimd::sqrt(x.lanes); }
#endif

// clang-format off
TACET_INLINE Vec operator+(Vec a, Vec b) { return a.lanes + b.lanes; }
TACET_INLINE Vec operator-(Vec a, Vec b) { return a.lanes - b.lanes; }
TACET_INLINE Vec operator*(Vec a, Vec b) { return a.lanes * b.lanes; }
TACET_INLINE Vec operator-(Vec a) { return -a.lanes; }
TACET_INLINE Vec& operator+=(Vec& a, Vec b) { return a = a + b; }
TACET_INLINE Vec& operator-=(Vec& a, Vec b) { return a = a - b; }
TACET_INLINE Mask operator<(Vec a, Vec b) { return {a.lanes < b.lanes}; }
TACET_INLINE Mask operator>(Vec a, Vec b) { return b < a; }
TACET_INLINE Mask operator==(Vec a, Vec b) { return {a.lanes == b.lanes}; }
TACET_INLINE Mask operator&&(Mask a, Mask b) { return {a.lanes & b.lanes}; }
TACET_INLINE Mask operator||(Mask a, Mask b) { return {a.lanes | b.lanes}; }
TACET_INLINE bool any(Mask test) { return xsimd::any(test.lanes); }
TACET_INLINE Vec select(Mask test, Vec yes, Vec no) { return xsimd::select(test.lanes, yes.lanes, no.lanes); }

TACET_INLINE Vec abs(Vec x) { return xsimd::abs(x.lanes); }
TACET_INLINE Vec round(Vec x) { return xsimd::nearbyint(x.lanes); }
TACET_INLINE Vec max(Vec a, Vec b) { return xsimd::max(a.lanes, b.lanes); }
TACET_INLINE Vec min(Vec a, Vec b) { return xsimd::min(a.lanes, b.lanes); }
TACET_INLINE Vec saturate(Vec x) { return min(max(x, 0), 1); }
TACET_INLINE Vec reciprocal(Vec x) { return 1 / x; }
[[gnu::noinline]] inline Vec expm1(Vec x) { return xsimd::expm1(x.lanes); }
[[gnu::noinline]] inline Vec log(Vec x) { return xsimd::log(x.lanes); }

TACET_INLINE Words words(Vec x) { return std::bit_cast<Words>(x.lanes); }
TACET_INLINE Vec floats(Words x) { return std::bit_cast<Floats>(x); }
TACET_INLINE Bits operator+(Bits a, Bits b) { return a.lanes + b.lanes; }
TACET_INLINE Bits operator*(Bits a, Bits b) { return a.lanes * b.lanes; }
TACET_INLINE Bits operator^(Bits a, Bits b) { return a.lanes ^ b.lanes; }
TACET_INLINE Bits operator&(Bits a, Bits b) { return a.lanes & b.lanes; }
TACET_INLINE Bits operator|(Bits a, Bits b) { return a.lanes | b.lanes; }
TACET_INLINE Bits operator>>(Bits a, int places) { return a.lanes >> places; }
TACET_INLINE Vec counted(Bits a) { return xsimd::to_float(std::bit_cast<Words>(a.lanes)); }
TACET_INLINE Mask operator>=(Bits a, Bits b) { return counted(xsimd::max(a.lanes, b.lanes) - a.lanes) == 0; }
// clang-format on

// The inner loops' exponential and logarithm skip the special cases that make xsimd's twice as slow.

/// 2^x = 2^whole · 2^rest, with a polynomial fitted to 1e-7. Exactly 0 below −126.5; infinite above 127.5.
TACET_INLINE Vec exp2(Vec x) {
  const Vec clamped = min(max(x, -127), 128);
  const Vec shifted = clamped + (0x1.8p23F + 127);  // rounds, and leaves whole + 127 in the low bits
  const Vec r = clamped - (shifted - (0x1.8p23F + 127));
  const Vec tail = 0.0555089295F + r * (0.00967169794F + r * 0.00132186725F);
  return (1 + r * (0.693146856F + r * (0.24022238F + r * tail))) * floats(words(shifted) << 23);
}
TACET_INLINE Vec exp(Vec x) { return exp2(x * log2_e); }

/// Writes x as 2^whole · (1 + rest) with 1 + rest between √½ and √2.
struct Octave {
  Vec whole, rest;

  TACET_INLINE explicit Octave(Vec x) {
    const Words exponent = (words(x) - Words(0x3F3504F3)) >> 23;
    whole = xsimd::to_float(exponent);
    rest = floats(words(x) - (exponent << 23)) - 1;
  }
  /// ln(1 + rest) = 2·atanh(z), with z = rest / (2 + rest)
  TACET_INLINE Vec log() const {
    const Vec z = rest / (2 + rest), z2 = z * z;
    return whole * ln_2 + z * (2 + z2 * (0.666667785F + z2 * (0.399773425F + z2 * 0.298762069F)));
  }
};
TACET_INLINE Vec log2(Vec x) { return Octave(x).log() * log2_e; }
TACET_INLINE Vec log1p(Vec x) {
  Octave octave(1 + x);
  octave.rest = select(octave.whole == 0, x, octave.rest);  // spares a small x the rounding of 1 + x
  return octave.log();
}

TACET_INLINE Vec normal_cdf(Vec x) { return quick_normal_cdf(x); }

/// The rare functions go lane by lane through the C library, which knows all of their special cases.
template <class Function>
[[gnu::noinline]] Vec by_lane(Vec x, Vec y, Function function) {
  float first[Floats::size], second[Floats::size];
  x.lanes.store_unaligned(first);
  y.lanes.store_unaligned(second);
  for (std::size_t lane = 0; lane < Floats::size; ++lane) first[lane] = function(first[lane], second[lane]);
  return Floats::load_unaligned(first);
}
// clang-format off
inline Vec sin(Vec x) { return by_lane(x, x, [](float a, float) { return sinf(a); }); }
inline Vec cos(Vec x) { return by_lane(x, x, [](float a, float) { return cosf(a); }); }
inline Vec pow(Vec x, Vec y) { return by_lane(x, y, [](float a, float b) { return powf(a, b); }); }
// clang-format on

}  // namespace tacet::kernels::TACET_TARGET
