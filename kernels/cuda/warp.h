// What the lanes of a warp do together, in terms of kernels/cuda/hardware.h.
#pragma once

#include "kernels/cuda/hardware.h"

namespace tacet::kernels::TACET_GPU {

inline constexpr int warp_lanes = 32;
inline constexpr unsigned whole_warp = ~0U;

TACET_DEVICE int lane_index() { return thread_index() & (warp_lanes - 1); }
TACET_DEVICE int warp_index() { return thread_index() >> 5; }
TACET_DEVICE void sync_warp() { sync_lanes(whole_warp); }
TACET_DEVICE bool any_in_warp(bool test) { return ballot(test) != 0; }

/// `count` neighbours in memory that move as one; see load_aligned.
template <class Element, int count>
struct alignas(sizeof(Element) * count) Bundle {
  Element at[count];
};

TACET_DEVICE bool is_aligned(const void* pointer, unsigned bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

template <class Element>
TACET_DEVICE std::uint32_t pack(float low, float high) {
  return std::is_same_v<Element, Bf16> ? pack_bf16(low, high) : pack_f16(low, high);
}
TACET_DEVICE float low_bf16(std::uint32_t both) { return float_of_bits(both << 16); }
TACET_DEVICE float high_bf16(std::uint32_t both) { return float_of_bits(both & 0xFFFF0000U); }

}  // namespace tacet::kernels::TACET_GPU
