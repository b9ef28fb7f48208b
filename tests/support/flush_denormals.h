// The GPU's kernels are compiled to flush denormals, so whatever runs them on the host does the same.
#pragma once

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace tacet::testing {

/// In this thread, for as long as it lives.
struct [[maybe_unused]] FlushDenormals {
#ifdef __SSE2__
  unsigned before = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(before | 0x8040U); }
  ~FlushDenormals() { _mm_setcsr(before); }
#endif
};

}  // namespace tacet::testing
