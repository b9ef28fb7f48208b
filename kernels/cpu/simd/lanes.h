// This target's number type N, and how it moves to and from memory.
#pragma once

#include "kernels/math/rows.h"

#ifndef TACET_F64
#include "kernels/cpu/simd/vec.h"
#endif

namespace tacet::kernels::TACET_TARGET {

// The scalar overloads, beside the vector ones that would otherwise hide them.
using kernels::any, kernels::max, kernels::select, kernels::abs;

#ifdef TACET_F64

using Real = double;
using N = double;
using Bits = std::uint32_t;
inline constexpr Index lanes = 1;

TACET_INLINE N load(const Real* from) { return *from; }
TACET_INLINE Bits load(const std::uint32_t* from) { return *from; }
TACET_INLINE N load(const Bf16* from) { return static_cast<float>(*from); }
TACET_INLINE void store(Real* to, N x) { *to = x; }
TACET_INLINE void store(Bf16* to, N x) { *to = Bf16(static_cast<float>(x)); }
TACET_INLINE N multiply_add(N a, N b, N c) { return a * b + c; }
TACET_INLINE Real lane_sum(N x) { return x; }

#else

using Real = float;
using N = Vec;
inline constexpr Index lanes = Floats::size;

TACET_INLINE N load(const Real* from) { return Floats::load_unaligned(from); }
TACET_INLINE Bits load(const std::uint32_t* from) {
  return xsimd::batch<std::uint32_t>::load_unaligned(from);
}
/// A bf16 is the upper half of an f32.
TACET_INLINE N load(const Bf16* from) {
#if defined(__AVX512F__)
  return floats(Words(_mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))))
                << 16);
#elif defined(__AVX2__)
  return floats(Words(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)))) << 16);
#else
  Real values[lanes];
  for (Index lane = 0; lane < lanes; ++lane) values[lane] = from[lane];
  return load(values);
#endif
}
TACET_INLINE void store(Real* to, N x) { x.lanes.store_unaligned(to); }
/// It rounds as Bf16's constructor does.
TACET_INLINE void store(Bf16* to, N x) {
  const Words nearest = words(x) + Words(0x7FFF) + ((words(x) >> 16) & Words(1));
  const Words halves = words(select(x == x, floats(nearest), floats(Words(0x7FFF0000)))) >> 16;
#if defined(__AVX512F__)
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtepi32_epi16(halves));
#else
  std::int32_t values[lanes];
  halves.store_unaligned(values);
  for (Index lane = 0; lane < lanes; ++lane) to[lane].bits = static_cast<std::uint16_t>(values[lane]);
#endif
}
TACET_INLINE N multiply_add(N a, N b, N c) { return xsimd::fma(a.lanes, b.lanes, c.lanes); }
TACET_INLINE Real lane_sum(N x) {
#if XSIMD_VERSION_MAJOR < 9
  return xsimd::hadd(x.lanes);
#else
  return xsimd::reduce_add(x.lanes);
#endif
}

#endif

using Access = RowAccess<Real>;

/// Lanes 0 … count − 1 from from[0], from[step], …; the others are 0.
template <class Element>
[[gnu::noinline]] N gather(const Element* from, Index step, Index count) {
  Real values[lanes] = {};
  for (Index lane = 0; lane < count; ++lane) values[lane] = from[lane * step];
  return load(values);
}

template <class Element>
[[gnu::noinline]] void scatter(Element* to, Index step, Index count, N x) {
  Element values[lanes];
  store(values, x);
  for (Index lane = 0; lane < count; ++lane) to[lane * step] = values[lane];
}

/// 0, 1, 2… in the lanes of a vector of `Element`.
template <class Element>
TACET_INLINE auto lane_numbers() {
  static constexpr Element numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  static_assert(lanes <= 16);
  return load(numbers);
}

}  // namespace tacet::kernels::TACET_TARGET
