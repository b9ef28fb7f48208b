// The instructions that only Hopper has (sm_90a): a copy engine that moves whole tiles, barriers in shared
// memory that count its bytes, and matrix products by a *warpgroup* of four warps. Like hardware.h, this
// header has a twin in the emulator.
#pragma once

#ifdef TACET_EMULATED_HOPPER
#include TACET_EMULATED_HOPPER
#else

#include "kernels/cuda/hardware.h"
#include "kernels/cuda/tensor_map.h"

namespace tacet::kernels::cuda {

/// The compiler sees that all lanes have the same number, and may keep what follows from it in the warp's
/// uniform registers, where `wgmma` wants its addresses.
TACET_DEVICE int warpgroup_index() { return __shfl_sync(~0U, thread_index() >> 7, 0); }

/// It is a barrier too. Number 0 is the block's own.
TACET_DEVICE bool any_in_warpgroup(bool test) {
  int any;
  asm volatile("{.reg .pred p; setp.ne.s32 p, %1, 0; bar.red.or.pred p, %2, 128, p; selp.s32 %0, 1, 0, p;}"
               : "=r"(any)
               : "r"(static_cast<int>(test)), "r"(1 + (thread_index() >> 7))
               : "memory");
  return any != 0;
}

/// The copy engine and `wgmma` reach shared memory by a path of their own. This shows them what this thread
/// has written there; a barrier must follow.
TACET_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// A barrier in shared memory. Its *phase* ends when enough threads have arrived and all the bytes that it
/// expects have landed, and then the next begins. Arriving does not wait, and waiting does not arrive.
class PhaseBarrier {
 public:
  TACET_DEVICE void create(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  TACET_DEVICE void destroy() { asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(address()) : "memory"); }
  TACET_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  TACET_DEVICE void expect_bytes(int bytes) {
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  /// The phase also lasts until this thread's `copy_async`s so far have landed.
  TACET_DEVICE void expect_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(address()) : "memory");
  }
  /// Waits for the end of a phase. Only its parity is kept, so nobody may fall two phases behind.
  TACET_DEVICE void wait(unsigned phase) {
    asm volatile(
        "{.reg .pred over; again: mbarrier.try_wait.parity.shared.b64 over, [%0], %1; @!over bra again;}" ::
            "r"(address()),
        "r"(phase & 1)
        : "memory");
  }
  TACET_DEVICE std::uint32_t address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};

/// Has the copy engine bring one box, swizzled, to a multiple of 1,024 bytes in shared memory. What lies
/// outside the tensor comes as zeros. `landed` counts the bytes.
TACET_DEVICE void copy_box(void* to, const TensorMap& map, int b, int h, int row, int column,
                           PhaseBarrier& landed) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
      "l"(&map), "r"(column), "r"(row), "r"(h), "r"(b), "r"(landed.address())
      : "memory");
}

/// Names a factor that lies in swizzled boxes, by where its first row would start without the swizzle.
class SharedFactor {
 public:
  TACET_DEVICE explicit SharedFactor(const void* start) : sixteens_((shared_address(start) & 0x3FFFF) >> 4) {}
  TACET_DEVICE SharedFactor moved(int bytes) const {
    SharedFactor other = *this;
    other.sixteens_ += bytes / 16;
    return other;
  }
  /// The PTX manual's matrix descriptor: a swizzle of 128 bytes, and 1,024 bytes from eight rows to the next.
  TACET_DEVICE std::uint64_t descriptor() const { return 1ULL << 62 | (1024ULL / 16) << 32 | sixteens_; }

 private:
  std::uint32_t sixteens_;
};

/// One thread's part of a 64×64 result. Warp w has the rows from 16w on, as eight results of
/// `multiply_fragments` side by side.
using WarpgroupSum = float[8][4];

// clang-format off
#define TACET_WGMMA(add) \
  "{.reg .pred add; setp.ne.s32 add, " add ", 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "       \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22," \
  " %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
#define TACET_FOUR(c) "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define TACET_SUM(c) TACET_FOUR(c[0]), TACET_FOUR(c[1]), TACET_FOUR(c[2]), TACET_FOUR(c[3]), \
                     TACET_FOUR(c[4]), TACET_FOUR(c[5]), TACET_FOUR(c[6]), TACET_FOUR(c[7])
// clang-format on

/// Comes before products, once their registers hold what they should.
TACET_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Starts c += a·b, by a whole warpgroup.   a: 64×16,  b: 16×64
/// A warp holds its 16 rows of a in registers, as for `multiply_fragments`.
TACET_DEVICE void start_product(WarpgroupSum& c, const std::uint32_t (&a)[4], SharedFactor b) {
  asm volatile(TACET_WGMMA("%37") "{%32, %33, %34, %35}, %36, add, 1, 1, 1;}"
               : TACET_SUM(c)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()), "r"(1));
}
/// Starts c += a·bᵀ, or without `add` c = a·bᵀ.   a: 64×16,  b: 64×16,  both in shared memory
TACET_DEVICE void start_product(WarpgroupSum& c, SharedFactor a, SharedFactor b, bool add) {
  asm volatile(TACET_WGMMA("%34") "%32, %33, add, 1, 1, 0, 0;}"
               : TACET_SUM(c)
               : "l"(a.descriptor()), "l"(b.descriptor()), "r"(static_cast<int>(add)));
}
#undef TACET_WGMMA
#undef TACET_FOUR
#undef TACET_SUM

/// Waits for all that this warp has started. Each result must then be `settle`d before it is read.
TACET_DEVICE void wait_for_products() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

/// `settle`, for a left factor.
TACET_DEVICE void settle(std::uint32_t& x) { asm volatile("" : "+r"(x)); }

}  // namespace tacet::kernels::cuda

#endif
