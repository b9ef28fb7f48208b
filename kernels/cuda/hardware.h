// Every hardware instruction that the kernels use. Nothing else in this folder knows that it runs on a GPU,
// so the tests can swap this one header for the emulator and run the same kernels anywhere.
#pragma once

#ifdef TACET_EMULATED_HARDWARE
#include TACET_EMULATED_HARDWARE
#else

#include "kernels/cuda/namespace.h"
#include "kernels/math/bf16.h"

#ifndef __CUDACC_RTC__  // NVRTC compiles no host code
#include <cuda_runtime.h>

#include "kernels/cuda/entries.h"
#include "kernels/cuda/runtime.h"
#endif

#define TACET_DEVICE __device__ __forceinline__
#define TACET_UNROLLED _Pragma("unroll")  // an array stays in registers only if every index is a constant
#define TACET_ROLLED _Pragma("unroll 1")

namespace tacet::kernels::cuda {

/// Compute capability 8.0 brought bf16 and `cp.async`. Code for 7.5, a T4, does without them.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
inline constexpr bool is_ampere_or_later = true;
#else
inline constexpr bool is_ampere_or_later = false;
#endif

TACET_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
TACET_DEVICE unsigned block_index() { return blockIdx.x; }

/// The block's shared memory, aligned to 1,024 bytes. It starts with whatever the last block left there.
TACET_DEVICE void* shared_memory() {
  extern __shared__ __align__(1024) unsigned char bytes[];
  return bytes;
}

// Barriers. Each also makes its members' earlier writes visible to the others.
// `lanes` has one bit for each lane of the warp that takes part.
TACET_DEVICE void sync_block() { __syncthreads(); }
TACET_DEVICE bool any_in_block(bool test) { return __syncthreads_or(test) != 0; }
TACET_DEVICE void sync_lanes(unsigned lanes) { __syncwarp(lanes); }

/// The x of the lane whose number is this one's, xor `distance`.
TACET_DEVICE float shuffle_xor(unsigned lanes, float x, int distance) {
  return __shfl_xor_sync(lanes, x, distance);
}
/// Bit i is lane i's test.
TACET_DEVICE unsigned ballot(bool test) { return __ballot_sync(~0U, test); }
TACET_DEVICE int lowest_set_bit(unsigned bits) { return __ffs(static_cast<int>(bits)) - 1; }
TACET_DEVICE unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }

/// One access of up to 16 bytes. The address must be a multiple of the size.
template <class Bundle>
TACET_DEVICE Bundle load_aligned(const void* from) {
  return *static_cast<const Bundle*>(from);
}
template <class Bundle>
TACET_DEVICE void store_aligned(void* to, const Bundle& bundle) {
  *static_cast<Bundle*>(to) = bundle;
}

/// Loads the first `count` of four neighbours, and zeros for the rest; or, if `count` is −1, all four in one
/// aligned access. It chooses by predicates, because the compiler will not overlap loads across a branch.
#define TACET_FOUR_PREDICATES(count)                                                      \
  ".reg .pred p0, p1, p2, p3, all; setp.lt.s32 all, " count ", 0; setp.gt.s32 p0, " count \
  ", 0; setp.gt.s32 p1, " count ", 1; setp.gt.s32 p2, " count ", 2; setp.gt.s32 p3, " count ", 3;"
TACET_DEVICE void load_four(float (&to)[4], const float* from, int count) {
  to[0] = to[1] = to[2] = to[3] = 0;
  asm volatile("{" TACET_FOUR_PREDICATES("%5")
               "@p0 ld.f32 %0, [%4]; @p1 ld.f32 %1, [%4+4]; @p2 ld.f32 %2, [%4+8]; @p3 ld.f32 %3, [%4+12];"
               "@all ld.v4.f32 {%0, %1, %2, %3}, [%4];}"
               : "+f"(to[0]), "+f"(to[1]), "+f"(to[2]), "+f"(to[3])
               : "l"(from), "r"(count)
               : "memory");
}
TACET_DEVICE void load_four(std::uint32_t (&pairs)[2], const Bf16* from, int count) {
  asm volatile("{" TACET_FOUR_PREDICATES("%3")
               ".reg .b16 a, b, c, d; mov.b16 a, 0; mov.b16 b, 0; mov.b16 c, 0; mov.b16 d, 0;"
               "@p0 ld.b16 a, [%2]; @p1 ld.b16 b, [%2+2]; @p2 ld.b16 c, [%2+4]; @p3 ld.b16 d, [%2+6];"
               "mov.b32 %0, {a, b}; mov.b32 %1, {c, d};"
               "@all ld.v2.b32 {%0, %1}, [%2];}"
               : "=r"(pairs[0]), "=r"(pairs[1])
               : "l"(from), "r"(count)
               : "memory");
}
#undef TACET_FOUR_PREDICATES

/// Two floats, rounded to bf16, in one register.
TACET_DEVICE std::uint32_t pack_bf16(float low, float high) {
  std::uint32_t both;
  if constexpr (is_ampere_or_later) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  } else {
    both = Bf16(low).bits | std::uint32_t{Bf16(high).bits} << 16;
  }
  return both;
}
TACET_DEVICE std::uint32_t pack_f16(float low, float high) {
  std::uint32_t both;
  asm("{.reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(both)
      : "f"(low), "f"(high));
  return both;
}
TACET_DEVICE float round_to_f16(float x) {
  asm("{.reg .b16 a; cvt.rn.f16.f32 a, %0; cvt.f32.f16 %0, a;}" : "+f"(x));
  return x;
}
TACET_DEVICE float float_of_bits(std::uint32_t bits) { return __uint_as_float(bits); }
TACET_DEVICE std::uint32_t bits_of_float(float x) { return __float_as_uint(x); }

/// Does nothing, but x must be known by here: the compiler cannot put off its sum and keep all the terms.
TACET_DEVICE void settle(float& x) { asm volatile("" : "+f"(x)); }

/// Returns x, but the compiler no longer knows how it was made. So it keeps x in a register, where it might
/// have worked it out again on every turn of a loop.
TACET_DEVICE unsigned opaque(unsigned x) {
  asm("" : "+r"(x));
  return x;
}
TACET_DEVICE char* opaque(char* x) {
  asm("" : "+l"(x));
  return x;
}

/// The opposite: what is made from the result is worked out where it is used, and is not lifted out of a
/// loop. In a branch that is seldom taken, that spares the registers which would have held it.
TACET_DEVICE unsigned unhoisted(unsigned x) {
  asm volatile("" : "+r"(x));
  return x;
}

TACET_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy 4 or 16 aligned bytes from global to shared memory; or, if not `real`, to write zeros.
/// Without `cp.async` the copy goes through registers, and has ended when this returns.
template <int bytes>
TACET_DEVICE void copy_async(void* to, const void* from, bool real) {
  static_assert(bytes == 4 || bytes == 16);
  [[maybe_unused]] const std::uint32_t target = shared_address(to), taken = real ? bytes : 0;
  [[maybe_unused]] const std::size_t source = __cvta_generic_to_global(from);
  if constexpr (!is_ampere_or_later) {
    using Words = std::conditional_t<bytes == 16, uint4, float>;
    store_aligned(to, real ? load_aligned<Words>(from) : Words{});
  } else if constexpr (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(taken)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(target), "l"(source), "r"(taken)
                 : "memory");
  }
}
/// Waits for this thread's own copies. Other threads may read them only after a barrier.
TACET_DEVICE void wait_for_copies() {
  if constexpr (is_ampere_or_later) asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Loads four 8×8 matrices of 16-bit numbers from shared memory. Lane 8m + r names row r of matrix m.
/// Lane 4r + c receives, in to[m], elements (r, 2c) and (r, 2c + 1) of matrix m.
TACET_DEVICE void load_matrices(std::uint32_t (&to)[4], const Bf16* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row)));
}
/// Likewise, but lane 4r + c receives elements (2c, r) and (2c + 1, r).
TACET_DEVICE void load_matrices_transposed(std::uint32_t (&to)[4], const Bf16* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row)));
}

/// c += a·b on the tensor cores, by a whole warp.   a: 16×16,  b: 16×8,  both Bf16 or F16;  c: 16×8 f32
/// Lane 4r + p holds pairs of neighbours, which start at
///   a: (r, 2p), (r + 8, 2p), (r, 2p + 8), (r + 8, 2p + 8)   along a row
///   b: (2p, r), (2p + 8, r)                                 down a column
///   c: (r, 2p), (r + 8, 2p)                                 along a row
template <class Element>
TACET_DEVICE void multiply_fragments(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                                     std::uint32_t b1) {
  if constexpr (std::is_same_v<Element, Bf16>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {  // in two halves, because a T4 has no wider instruction
    TACET_UNROLLED
    for (int half = 0; half < 2; ++half) {
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
    }
  }
}

template <class Kernel>
concept MultipliesBf16 = Kernel::multiplies_bf16;

/// A kernel is a struct of arguments with `operator()()`, its `threads` in a block, and the number of
/// `resident_blocks` that should fit a multiprocessor at once, which caps its registers.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::threads, Kernel::resident_blocks)
    enter(const __grid_constant__ Kernel kernel) {
  if constexpr (MultipliesBf16<Kernel> && !is_ampere_or_later) {
    __trap();  // the host never launches it on such a card
  } else {
    kernel();
  }
}

/// The same under a plain name, for a kernel that is compiled as the program runs.
#define TACET_EXPORT(name, ...)                                                                        \
  extern "C" __global__ void __launch_bounds__((__VA_ARGS__::threads), (__VA_ARGS__::resident_blocks)) \
      name(const __grid_constant__ __VA_ARGS__ kernel) {                                               \
    kernel();                                                                                          \
  }

#ifndef __CUDACC_RTC__
template <int shared_bytes = 0, class Kernel>
void launch(cudaStream_t stream, const Kernel& kernel, Index blocks) {
  const auto* function = reinterpret_cast<const void*>(enter<Kernel>);  // all that every toolkit accepts
  if constexpr (shared_bytes > 48 * 1024) {  // every time, since it holds only for the current card
    check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
          "reserving shared memory");
  }
  if (blocks == 0) return;
  check(blocks <= 0x7FFFFFFF ? cudaSuccess : cudaErrorInvalidConfiguration, "launching 2^31 blocks or more");
  void* arguments[] = {const_cast<Kernel*>(&kernel)};
  check(cudaLaunchKernel(function, static_cast<unsigned>(blocks), Kernel::threads, arguments, shared_bytes,
                         stream),
        "launching a kernel");
}
#endif

}  // namespace tacet::kernels::cuda

#endif
