// The vocabulary of formulas. A formula is generic over its number type N: `double` for gradient checks,
// `float` in a GPU thread, or a vector of floats (kernels/cpu/simd/vec.h overloads these names).
// Since N may hold many lanes, a formula chooses with `select`, never with `if`.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "kernels/types.h"

#ifdef __CUDACC__
#define TACET_INLINE __host__ __device__ __forceinline__
#else
#define TACET_INLINE __attribute__((always_inline)) inline
#endif

namespace tacet::kernels {

inline constexpr double log2_e = 1.4426950408889634;
inline constexpr double ln_2 = 0.6931471805599453;

template <class S>
concept Scalar = std::floating_point<S>;

/// An argument that converts to the type of its neighbour, so that `max(x, 0)` compiles.
template <class S>
using Same = std::type_identity_t<S>;

/// Picks a constant, such as a tolerance, by the precision of N.
template <class N>
TACET_INLINE N by_precision(double for_f32, double for_f64) {
  return N(std::is_same_v<N, double> ? for_f64 : for_f32);
}

// clang-format off
template <Scalar S> TACET_INLINE S select(bool test, S yes, Same<S> no) { return test ? yes : no; }
template <Scalar S> TACET_INLINE S abs(S x) { return std::fabs(x); }
template <Scalar S> TACET_INLINE S round(S x) { return std::rint(x); }
template <Scalar S> TACET_INLINE S sqrt(S x) { return std::sqrt(x); }
template <Scalar S> TACET_INLINE S exp(S x) { return std::exp(x); }
template <Scalar S> TACET_INLINE S expm1(S x) { return std::expm1(x); }
template <Scalar S> TACET_INLINE S log(S x) { return std::log(x); }
template <Scalar S> TACET_INLINE S tanh(S x) { return std::tanh(x); }
template <Scalar S> TACET_INLINE S sin(S x) { return std::sin(x); }
template <Scalar S> TACET_INLINE S cos(S x) { return std::cos(x); }
template <Scalar S> TACET_INLINE S pow(S x, Same<S> y) { return std::pow(x, y); }
template <Scalar S> TACET_INLINE S normal_cdf(S x) { return S(0.5) * std::erfc(x * S(-0.7071067811865476)); }
template <Scalar S> TACET_INLINE S max(S a, Same<S> b) { return std::fmax(a, b); }
template <Scalar S> TACET_INLINE S min(S a, Same<S> b) { return std::fmin(a, b); }
template <Scalar S> TACET_INLINE S saturate(S x) { return min(max(x, 0), 1); }
TACET_INLINE bool any(bool test) { return test; }

// The inner loops use the next four. `log2` and `log1p` need a positive, finite, normal x or 1 + x.
template <Scalar S> TACET_INLINE S exp2(S x) { return std::exp2(x); }
template <Scalar S> TACET_INLINE S log2(S x) { return std::log2(x); }
template <Scalar S> TACET_INLINE S log1p(S x) { return std::log1p(x); }
template <Scalar S> TACET_INLINE S reciprocal(S x) { return 1 / x; }
// clang-format on

#ifdef __CUDA_ARCH__
// One special-function instruction each, good to about two units in the last place.
TACET_INLINE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
TACET_INLINE float log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
TACET_INLINE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
TACET_INLINE float exp(float x) { return exp2(x * static_cast<float>(log2_e)); }

/// It costs nothing after a product or a sum, whose instruction can clamp its own result.
TACET_INLINE float saturate(float x) { return __saturatef(x); }
#endif

/// Φ(x) by Abramowitz and Stegun's formula 26.2.17, good to 1e-7, for the types whose library function is
/// slow. Its exponential is the one in GELU's derivative.
template <class N>
TACET_INLINE N quick_normal_cdf(N x) {
  const N t = reciprocal(1 + 0.2316419F * abs(x));
  const N series =
      t * (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const N tail = exp2(x * x * N(-0.5 * log2_e)) * N(0.3989422804014327) * series;
  return select(x < 0, tail, 1 - tail);
}
TACET_INLINE float normal_cdf(float x) { return quick_normal_cdf(x); }

/// Integer minimum and maximum that both devices can call.
TACET_INLINE Index lesser(Index a, Index b) { return a < b ? a : b; }
TACET_INLINE Index greater(Index a, Index b) { return a > b ? a : b; }
TACET_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
TACET_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

template <class N>
TACET_INLINE N square(N x) {
  return x * x;
}

/// The CPU's vector exponential makes 0 of a NaN.
template <class N>
TACET_INLINE N exp_or_nan(N x) {
  if constexpr (Scalar<N>) return exp(x);
  return select(x < N(HUGE_VAL), exp(x), x);
}

/// 1 / (1 + e^−x). An overflow of the exponential gives exactly 0.
template <class N>
TACET_INLINE N logistic(N x) {
  return reciprocal(1 + exp(-x));
}

template <class... Types>
struct List {};

}  // namespace tacet::kernels
