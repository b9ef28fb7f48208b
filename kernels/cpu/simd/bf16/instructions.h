// The few instructions that this folder needs and xsimd lacks.
#pragma once

#include <immintrin.h>

#include "kernels/cpu/simd/bf16/pairs.h"

namespace tacet::kernels::TACET_TARGET {

/// sum + a.first·b.first + a.second·b.second, in each lane
struct AddPairs {
  TACET_INLINE N operator()(N a, N b, N sum) const {
    return Floats(_mm512_dpbf16_ps(sum.lanes, std::bit_cast<__m512bh>(a), std::bit_cast<__m512bh>(b)));
  }
};

/// One bit for each of a panel's first `count` columns.
TACET_INLINE __mmask32 first_columns(Index count) { return count < panel_columns ? (1U << count) - 1 : ~0U; }

/// A panel's columns in bf16. It rounds to nearest, ties to even.
TACET_INLINE __m512i rounded(N low, N high) {
  return std::bit_cast<__m512i>(_mm512_cvtne2ps_pbh(high.lanes, low.lanes));
}

/// The same from memory, with zeros in the columns that are not wanted.
TACET_INLINE __m512i load_panel(const Bf16* row, __mmask32 wanted) {
  return _mm512_maskz_loadu_epi16(wanted, row);
}
TACET_INLINE __m512i load_panel(const Real* row, __mmask32 wanted) {
  return rounded(Floats(_mm512_maskz_loadu_ps(wanted, row)),
                 Floats(_mm512_maskz_loadu_ps(wanted >> lanes, row + lanes)));
}

}  // namespace tacet::kernels::TACET_TARGET
