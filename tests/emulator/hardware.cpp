#include "tests/emulator/hardware.h"

#include <bit>
#include <cstdlib>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tests/support/f16.h"
#include "tests/support/flush_denormals.h"

namespace tacet::kernels::emulator {
namespace {

struct PendingCopy {
  void* to;
  const void* from;  // null for zeros
  int bytes;
};

struct RunningBlock {
  unsigned index = 0;
  int threads = 0, shared_bytes = 0;
  char* shared = nullptr;
  std::vector<PendingCopy> copies[most_threads];
} block;

std::vector<std::function<void()>>* recording = nullptr;

/// The kernels use only masks of 2ⁿ neighbouring lanes.
void meet_lanes(unsigned lanes, Instruction instruction, void* operand) {
  const int lane = thread_index() % 32, count = std::popcount(lanes), first = lane & -count;
  if (!std::has_single_bit(static_cast<unsigned>(count)) || lanes != ~0U >> (32 - count) << first)
    fault("a mask of lanes is not the caller's team");
  meet(thread_index() - lane + first, count, instruction, operand);
}

void only_wait(void* const*, int) {}

struct ShuffleOperands {
  float given, taken;
  int distance;
};
void shuffle(void* const* operands, int count) {
  for (int i = 0; i < count; ++i) {
    auto& own = *static_cast<ShuffleOperands*>(operands[i]);
    if (own.distance >= count) fault("a shuffle reads a lane outside its mask");
    own.taken = static_cast<ShuffleOperands*>(operands[i ^ own.distance])->given;
  }
}

/// A lane reads its row before it meets the others, since meeting does not order their writes.
struct MatrixOperands {
  std::uint32_t* to;
  std::uint16_t row[8] = {};

  MatrixOperands(std::uint32_t* registers, const Bf16* address) : to(registers) {
    require_aligned(address, sizeof row);
    if (!is_shared(address, sizeof row)) fault("ldmatrix reads outside shared memory");
    std::memcpy(row, address, sizeof row);
  }
};
/// PTX manual, "Warp-level matrix load instruction: ldmatrix".
template <bool transposed>
void load_four_matrices(void* const* operands, int) {
  std::uint16_t matrices[4][8][8];
  for (int lane = 0; lane < 32; ++lane)
    std::memcpy(matrices[lane / 8][lane % 8], static_cast<MatrixOperands*>(operands[lane])->row, 16);
  for (int lane = 0; lane < 32; ++lane) {
    const int group = lane / 4, pair = lane % 4 * 2;
    for (int m = 0; m < 4; ++m) {
      const std::uint32_t low = transposed ? matrices[m][pair][group] : matrices[m][group][pair];
      const std::uint32_t high = transposed ? matrices[m][pair + 1][group] : matrices[m][group][pair + 1];
      static_cast<MatrixOperands*>(operands[lane])->to[m] = low | high << 16;
    }
  }
}

struct ProductOperands {
  float* c;
  const std::uint32_t* a;
  std::uint32_t b[2];
};
/// PTX manual, "Matrix fragments for mma.m16n8k16 with floating point type"; i counts a lane's elements.
template <class Element>
void multiply_warp(void* const* operands, int) {
  const auto element = [](const std::uint32_t* registers, int i) {
    const std::uint32_t bits = registers[i / 2] >> (i % 2 * 16) & 0xFFFF;
    return std::is_same_v<Element, Bf16> ? float_of_bits(bits << 16) : testing::float_of_f16(bits);
  };
  float a[16][16], b[16][8], product[16][8] = {};
  for (int lane = 0; lane < 32; ++lane) {
    const auto& own = *static_cast<ProductOperands*>(operands[lane]);
    const int group = lane / 4, pair = lane % 4 * 2;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i)
      a[group + (i % 4 < 2 ? 0 : 8)][pair + i % 2 + (i < 4 ? 0 : 8)] = element(own.a, i);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) b[pair + i % 2 + (i < 2 ? 0 : 8)][group] = element(own.b, i);
  }
  for (int row = 0; row < 16; ++row)
    for (int k = 0; k < 16; ++k)
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
  for (int lane = 0; lane < 32; ++lane) {
    float* c = static_cast<ProductOperands*>(operands[lane])->c;
    for (int i = 0; i < 4; ++i) c[i] += product[lane / 4 + (i < 2 ? 0 : 8)][lane % 4 * 2 + i % 2];
  }
}

/// Blocks run from the last to the first, which no kernel may care about.
void run_blocks(const Launch& shape, const void* kernel) {
  const testing::FlushDenormals flush;
  const std::unique_ptr<char, void (*)(void*)> shared(
      static_cast<char*>(std::aligned_alloc(1024, round_up(shape.shared_bytes + 1, 1024))), std::free);
  block.threads = shape.threads;
  block.shared = shared.get();
  block.shared_bytes = shape.shared_bytes;
  const std::function<void()> thread = [&] {
    block.copies[thread_index()].clear();
    shape.enter(kernel);
    if (!block.copies[thread_index()].empty()) fault("a thread ends before its copies land");
  };
  for (Index index = shape.blocks - 1; index >= 0; --index) {
    block.index = static_cast<unsigned>(index);
    std::memset(block.shared, poison, shape.shared_bytes);
    run_threads(shape.threads, thread);
  }
}

}  // namespace

bool is_shared(const void* address, int bytes) {
  const auto offset =
      reinterpret_cast<std::intptr_t>(address) - reinterpret_cast<std::intptr_t>(block.shared);
  return offset >= 0 && offset + bytes <= block.shared_bytes;
}

void vote(void* const* operands, int count) {
  unsigned all = 0;
  for (int i = 0; i < count; ++i) all |= *static_cast<unsigned*>(operands[i]) << (i % 32);
  for (int i = 0; i < count; ++i) *static_cast<unsigned*>(operands[i]) = all;
}

unsigned block_index() { return block.index; }
void* shared_memory() { return block.shared; }

void sync_block() { meet(0, block.threads, only_wait, nullptr); }
void sync_lanes(unsigned lanes) { meet_lanes(lanes, only_wait, nullptr); }

bool any_in_block(bool test) {
  unsigned votes = test ? 1 : 0;
  meet(0, block.threads, vote, &votes);
  return votes != 0;
}

unsigned ballot(bool test) {
  unsigned votes = test ? 1 : 0;
  meet_lanes(~0U, vote, &votes);
  return votes;
}

float shuffle_xor(unsigned lanes, float x, int distance) {
  ShuffleOperands operands{x, 0, distance};
  meet_lanes(lanes, shuffle, &operands);
  return operands.taken;
}

std::uint32_t pack_bf16(float low, float high) {
  return Bf16(low).bits | std::uint32_t{Bf16(high).bits} << 16;
}

std::uint32_t pack_f16(float low, float high) {
  return testing::f16_of_float(low) | std::uint32_t{testing::f16_of_float(high)} << 16;
}

float round_to_f16(float x) { return testing::float_of_f16(testing::f16_of_float(x)); }

void start_copy(void* to, const void* from, int bytes, bool real) {
  require_aligned(to, bytes);
  require_aligned(from, bytes);
  if (!is_shared(to, bytes) || is_shared(from, bytes)) fault("cp.async goes from global to shared memory");
  std::memset(to, poison, bytes);
  block.copies[thread_index()].push_back({to, real ? from : nullptr, bytes});
}

void wait_for_copies() {
  std::vector<PendingCopy>& copies = block.copies[thread_index()];
  for (const PendingCopy& copy : copies) {
    if (copy.from != nullptr) {
      std::memcpy(copy.to, copy.from, copy.bytes);
    } else {
      std::memset(copy.to, 0, copy.bytes);
    }
  }
  copies.clear();
}

void load_matrices(std::uint32_t (&to)[4], const Bf16* row) {
  MatrixOperands operands{to, row};
  meet_lanes(~0U, load_four_matrices<false>, &operands);
}

void load_matrices_transposed(std::uint32_t (&to)[4], const Bf16* row) {
  MatrixOperands operands{to, row};
  meet_lanes(~0U, load_four_matrices<true>, &operands);
}

template <class Element>
void multiply_fragments(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
  ProductOperands operands{c, a, {b0, b1}};
  meet_lanes(~0U, multiply_warp<Element>, &operands);
}
template void multiply_fragments<Bf16>(float (&)[4], const std::uint32_t (&)[4], std::uint32_t,
                                       std::uint32_t);
template void multiply_fragments<F16>(float (&)[4], const std::uint32_t (&)[4], std::uint32_t, std::uint32_t);

void launch_bytes(const Launch& shape, const void* kernel, std::size_t bytes) {
  if (shape.blocks < 0 || shape.blocks > 0x7FFFFFFF) throw std::logic_error("GPU emulator: too many blocks");
  struct alignas(64) Line {  // as a tensor map must be
    char bytes[64];
  };
  std::vector<Line> arguments(ceil_div(static_cast<Index>(bytes), sizeof(Line)));
  std::memcpy(arguments.data(), kernel, bytes);
  enqueue([shape, arguments] { run_blocks(shape, arguments.data()); });
}

void enqueue(std::function<void()> work) {
  if (!is_recording()) return work();
  recording->push_back(std::move(work));
}

bool is_recording() { return recording != nullptr; }

std::function<void()> record(const std::function<void()>& work) {
  std::vector<std::function<void()>> steps;
  recording = &steps;
  try {
    work();
  } catch (...) {
    recording = nullptr;
    throw;
  }
  recording = nullptr;
  return [steps = std::move(steps)] {
    for (const auto& step : steps) enqueue(step);
  };
}

}  // namespace tacet::kernels::emulator
