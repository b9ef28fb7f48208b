#include "tests/emulator/hopper.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <vector>

namespace tacet::kernels::emulator {
namespace {

constexpr int warpgroup_threads = 128;
constexpr int box_bytes = box_side * box_side * sizeof(Bf16);

/// PTX manual, "Swizzling modes": bits 7 to 9 of an address flip bits 4 to 6.
Bf16* swizzled(const char* start, int row, int column) {
  const auto address = reinterpret_cast<std::uintptr_t>(start) + (row * box_side + column) * sizeof(Bf16);
  return reinterpret_cast<Bf16*>(address ^ (address >> 3 & 0x70));  // NOLINT(performance-no-int-to-ptr)
}

struct Box {
  char* to;
  MappedTensor tensor;
  At corner;  // whose part is the column

  void land() const {
    for (int row = 0; row < box_side; ++row) {
      for (int column = 0; column < box_side; ++column) {
        const At at{corner.b, corner.h, corner.t + row, corner.part + column};
        const bool real =
            at.b < tensor.batch && at.h < tensor.heads && at.t < tensor.length && at.part < tensor.width;
        *swizzled(to, row, column) = real ? RowAccess<Bf16>::row(tensor.rows, at)[at.part] : Bf16(0.0F);
      }
    }
  }
};

/// A product that a warpgroup has started.
struct Product {
  std::vector<ProductPart> parts;
  float a[64][16] = {};
  float before[warpgroup_threads][8][4] = {};  // c as it was
  bool follows = false;                        // c is the result of an earlier one, which has not ended

  void read_left_factor(int thread) {
    const int row = thread / 32 * 16 + thread % 32 / 4;
    for (int i = 0; i < 8; ++i) {
      a[row + i / 2 % 2 * 8][thread % 4 * 2 + i % 2 + i / 4 * 8] =
          float_of_bits(parts[thread].a[i / 2] >> (i % 2 * 16) << 16);
    }
  }

  /// PTX manual, "Matrix fragments for wgmma.mma_async.m64nNk16".
  void end() {
    const ProductPart& all = parts[0];
    float b[16][64];
    for (int n = 0; n < 64; ++n) {
      for (int k = 0; k < 16; ++k) {
        b[k][n] = all.a != nullptr ? *swizzled(all.b.start, k, n) : *swizzled(all.b.start, n, k);
        if (all.a == nullptr) a[n][k] = *swizzled(all.shared_a.start, n, k);
      }
    }
    float product[64][64] = {};
    for (int row = 0; row < 64; ++row)
      for (int k = 0; k < 16; ++k)
        for (int column = 0; column < 64; ++column) product[row][column] += a[row][k] * b[k][column];
    for (int thread = 0; thread < warpgroup_threads; ++thread) {
      WarpgroupSum& c = *parts[thread].c;
      if (!all.add) std::memset(c, 0, sizeof c);
      if (all.add && !follows) std::memcpy(c, before[thread], sizeof c);
      const int row = thread / 32 * 16 + thread % 32 / 4;
      for (int i = 0; i < 32; ++i)
        c[i / 4][i % 4] += product[row + i / 2 % 2 * 8][i / 4 * 8 + thread % 4 * 2 + i % 2];
    }
  }
};
std::vector<Product> started_products[most_threads / warpgroup_threads];

void start_together(void* const* operands, int count) {
  std::vector<Product>& started = started_products[warpgroup_index()];
  const auto* result = static_cast<ProductPart*>(operands[0])->c;
  const bool follows = std::ranges::any_of(started, [&](const Product& p) { return p.parts[0].c == result; });
  Product& product = started.emplace_back();
  product.follows = follows;
  for (int thread = 0; thread < count; ++thread) {
    const ProductPart& part = product.parts.emplace_back(*static_cast<ProductPart*>(operands[thread]));
    if (part.b.start != product.parts[0].b.start || part.shared_a.start != product.parts[0].shared_a.start)
      fault("the threads of a warpgroup name different factors");
    if (part.a != nullptr) product.read_left_factor(thread);
    std::memcpy(product.before[thread], *part.c, sizeof(WarpgroupSum));
    std::memset(*part.c, poison, sizeof(WarpgroupSum));
  }
}

void end_together(void* const*, int) {
  for (Product& product : started_products[warpgroup_index()]) product.end();
  started_products[warpgroup_index()].clear();
}

void meet_warpgroup(Instruction instruction, void* operand) {
  meet(warpgroup_index() * warpgroup_threads, warpgroup_threads, instruction, operand);
}

}  // namespace

struct BarrierState {
  const PhaseBarrier* owner = nullptr;
  int arrivals = 0, arrived = 0, bytes = 0;
  unsigned phase = 0;
  std::vector<Box> boxes{};
  std::vector<int> waiting{};

  /// More than a block has; the oldest is used again.
  static std::array<BarrierState, 64> all;

  static bool exists(const PhaseBarrier& barrier) {
    return barrier.number_ < all.size() && all[barrier.number_].owner == &barrier;
  }
  static BarrierState& of(const PhaseBarrier& barrier) {
    if (!exists(barrier)) fault("a barrier is used that has not been created");
    return all[barrier.number_];
  }

  void end_phase() {
    if (bytes != 0) fault("a barrier expects other bytes than are copied");
    for (const Box& box : boxes) box.land();
    for (const int thread : waiting) wake(thread);
    *this = {.owner = owner, .arrivals = arrivals, .phase = phase + 1};
  }
};
std::array<BarrierState, 64> BarrierState::all;

void PhaseBarrier::create(int arrivals) {
  static std::uint64_t created = 0;
  if (BarrierState::exists(*this)) fault("a barrier is created twice");
  number_ = created++ % BarrierState::all.size();
  BarrierState::all[number_] = {.owner = this, .arrivals = arrivals};
}

void PhaseBarrier::destroy() { BarrierState::of(*this) = {}; }

void PhaseBarrier::arrive() {
  BarrierState& state = BarrierState::of(*this);
  if (++state.arrived == state.arrivals) state.end_phase();
}

void PhaseBarrier::expect_bytes(int bytes) { BarrierState::of(*this).bytes += bytes; }

void PhaseBarrier::wait(unsigned phase) {
  BarrierState& state = BarrierState::of(*this);
  while ((state.phase ^ phase) % 2 == 0) {
    state.waiting.push_back(thread_index());
    sleep();
  }
}

TensorMap make_tensor_map(const MappedTensor& tensor) {
  const auto is_bad = [](Index stride, Index size) { return size > 1 && (stride <= 0 || stride % 8 != 0); };
  const Rows& rows = tensor.rows;
  if (reinterpret_cast<std::uintptr_t>(rows.data) % 16 != 0 || is_bad(rows.b_stride, tensor.batch) ||
      is_bad(rows.h_stride, tensor.heads) || is_bad(rows.t_stride, tensor.length))
    throw std::logic_error("GPU emulator: the copy engine cannot read this tensor");
  TensorMap map{};
  std::memcpy(&map, &tensor, sizeof tensor);
  return map;
}

void copy_box(void* to, const TensorMap& map, int b, int h, int row, int column, PhaseBarrier& landed) {
  require_aligned(to, 1024);
  if (!is_shared(to, box_bytes)) fault("a box goes to shared memory");
  std::memset(to, poison, box_bytes);
  BarrierState& state = BarrierState::of(landed);
  state.boxes.push_back(
      {static_cast<char*>(to), *reinterpret_cast<const MappedTensor*>(&map), {b, h, row, column}});
  state.bytes -= box_bytes;
}

bool any_in_warpgroup(bool test) {
  unsigned votes = test ? 1 : 0;
  meet_warpgroup(vote, &votes);
  return votes != 0;
}

void start_product(ProductPart part) { meet_warpgroup(start_together, &part); }
void wait_for_products() { meet_warpgroup(end_together, nullptr); }

}  // namespace tacet::kernels::emulator
