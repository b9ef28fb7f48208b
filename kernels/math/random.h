// Counter-based random bits: a hash of where a number is used, so there is no state to save or to share
// between threads, and both devices draw the same bits.
#pragma once

#include "kernels/math/number.h"

namespace tacet::kernels {

/// The SplitMix64 finaliser: every input bit flips every output bit half the time.
TACET_INLINE std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

/// The `counter`-th word of the stream named `key`.
TACET_INLINE std::uint64_t random_word(std::uint64_t key, std::uint64_t counter) {
  return scramble(scramble(key) + (counter + 1) * 0x9E3779B97F4A7C15ULL);
}

/// Which elements of a matrix survive dropout. Each row and each column has an odd random number, its *key*,
/// and an element is kept if the high bits of their product reach a threshold: multiply-shift hashing
/// (Dietzfelbinger et al., 1997). So an element costs one multiplication. Backward draws the same bits again,
/// and no mask is stored.
struct DropoutMask {
  std::uint32_t threshold = 0;  // rate · 2³²; 0 turns dropout off
  double gain = 1;              // 1 / (1 − rate)
  std::uint64_t seed = 0;
  const std::int32_t* clock = nullptr;  // the step, on the device, so that a replayed graph draws anew
  Index first_row = 0;                  // of this matrix, within the whole batch

  TACET_INLINE bool active() const { return threshold != 0; }

  TACET_INLINE std::uint32_t row_key(Index row) const {
    const std::uint64_t step = clock != nullptr ? *clock : 0;
    return static_cast<std::uint32_t>(random_word(random_word(seed, step), first_row + row)) | 1U;
  }

  /// Bits is std::uint32_t or a vector of them.
  template <class Bits>
  TACET_INLINE static Bits column_key(Bits column) {
    const Bits x = mix((column + Bits(1U)) * Bits(golden_ratio));
    return (x ^ (x >> 16)) | Bits(1U);
  }

  template <class Bits>
  TACET_INLINE auto keeps(Bits of_row, Bits of_column) const {
    return of_row * of_column >= Bits(threshold);
  }

  /// What dropout multiplies an element by: `gain` or 0.
  template <class N, class Bits>
  TACET_INLINE N factor(Bits of_row, Bits column) const {
    return select(keeps(of_row, column_key(column)), N(gain), N(0));
  }

  static constexpr std::uint32_t golden_ratio = 0x9E3779B9U;

  /// The multipliers are those of the "lowbias32" hash.
  template <class Bits>
  TACET_INLINE static Bits mix(Bits x) {
    x = (x ^ (x >> 16)) * Bits(0x7FEB352DU);
    return (x ^ (x >> 15)) * Bits(0x846CA68BU);
  }
};

}  // namespace tacet::kernels
