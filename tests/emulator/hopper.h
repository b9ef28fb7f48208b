// The emulator of kernels/cuda/hopper.h, which says what each of these does.
//
// A box is NaN from the start of its copy until its barrier's phase ends. A product's result is NaN until its
// wait, and only then does it read shared memory.
#pragma once

#include "kernels/cuda/tensor_map.h"
#include "tests/emulator/hardware.h"

namespace tacet::kernels::emulator {

inline int warpgroup_index() { return thread_index() / 128; }
bool any_in_warpgroup(bool test);
inline void fence_async_proxy() {}

class PhaseBarrier {
 public:
  void create(int arrivals);
  void destroy();
  void arrive();
  void expect_bytes(int bytes);
  static void expect_copies() { wait_for_copies(); }
  void wait(unsigned phase);

 private:
  friend struct BarrierState;
  std::uint64_t number_;  // of its state
};

void copy_box(void* to, const TensorMap& map, int b, int h, int row, int column, PhaseBarrier& landed);

struct SharedFactor {
  const char* start;

  explicit SharedFactor(const void* address) : start(static_cast<const char*>(address)) {}
  SharedFactor moved(int bytes) const { return SharedFactor(start + bytes); }
};

using WarpgroupSum = float[8][4];

/// One thread's operands. The left factor is in registers, or else it is in shared memory and b is
/// transposed.
struct ProductPart {
  WarpgroupSum* c;
  const std::uint32_t* a;
  SharedFactor shared_a, b;
  bool add;
};
void start_product(ProductPart part);

inline void begin_products() {}
inline void start_product(WarpgroupSum& c, const std::uint32_t (&a)[4], SharedFactor b) {
  start_product({&c, a, SharedFactor(nullptr), b, true});
}
inline void start_product(WarpgroupSum& c, SharedFactor a, SharedFactor b, bool add) {
  start_product({&c, nullptr, a, b, add});
}
void wait_for_products();
inline void settle(std::uint32_t&) {}

}  // namespace tacet::kernels::emulator
