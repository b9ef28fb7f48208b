// NVRTC has no standard library. This is the little of one that the attention kernels use, and it stands in
// for each of those headers.
#pragma once

#define HUGE_VALF __int_as_float(0x7F800000)
#define HUGE_VAL HUGE_VALF
#define NAN __int_as_float(0x7FFFFFFF)

// clang-format off
namespace std {

using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;
using size_t = unsigned long;

using ::cos, ::erfc, ::exp, ::exp2, ::expm1, ::fabs, ::fmax, ::fmin, ::log, ::log1p, ::log2, ::pow, ::rint, ::sin;
using ::sqrt, ::tanh;

template <class A, class B> inline constexpr bool is_same_v = false;
template <class A> inline constexpr bool is_same_v<A, A> = true;
template <class A> inline constexpr bool is_empty_v = __is_empty(A);
template <class A> concept floating_point = is_same_v<A, float> || is_same_v<A, double>;

template <bool test, class Yes, class No> struct conditional { using type = Yes; };
template <class Yes, class No> struct conditional<false, Yes, No> { using type = No; };
template <bool test, class Yes, class No> using conditional_t = typename conditional<test, Yes, No>::type;
template <class A> using type_identity_t = conditional_t<true, A, A>;

}  // namespace std
// clang-format on
