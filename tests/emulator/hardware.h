// The emulator of kernels/cuda/hardware.h, which says what each of these does.
//
// It is unkind: shared memory starts as NaN, an asynchronous copy lands only at its wait and leaves NaN
// until then, and an access that is misaligned or outside shared memory is a fault.
#pragma once

#include <cstring>

#include "kernels/backend.h"
#include "kernels/cuda/entries.h"
#include "tests/emulator/fibers.h"

#define TACET_DEVICE inline
#define TACET_UNROLLED
#define TACET_ROLLED
#define TACET_EXPORT(name, ...) \
  extern "C" void name(const void* kernel) { (*static_cast<const __VA_ARGS__*>(kernel))(); }

namespace tacet::kernels::emulator {

inline constexpr int poison = 0xFF;  // NaN, as f32 and as bf16
bool is_shared(const void* address, int bytes);
/// An Instruction. Each operand is 0 or 1, and becomes a set with one bit for each thread, folded to 32.
void vote(void* const* operands, int count);

inline int thread_index() { return current_thread(); }
unsigned block_index();
void* shared_memory();

void sync_block();
bool any_in_block(bool test);
void sync_lanes(unsigned lanes);
float shuffle_xor(unsigned lanes, float x, int distance);
unsigned ballot(bool test);
inline int lowest_set_bit(unsigned bits) { return __builtin_ctz(bits); }
inline unsigned multiply_high(unsigned a, unsigned b) {
  return static_cast<unsigned>(std::uint64_t{a} * b >> 32);
}

inline void require_aligned(const void* address, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes != 0) fault("misaligned address");
}
template <class Bundle>
Bundle load_aligned(const void* from) {
  require_aligned(from, sizeof(Bundle));
  Bundle bundle;
  std::memcpy(&bundle, from, sizeof bundle);
  return bundle;
}
template <class Bundle>
void store_aligned(void* to, const Bundle& bundle) {
  require_aligned(to, sizeof(Bundle));
  std::memcpy(to, &bundle, sizeof bundle);
}

template <class Register, int registers, class Element>
void load_four(Register (&to)[registers], const Element* from, int count) {
  static_assert(sizeof to == 4 * sizeof(Element));
  require_aligned(from, count < 0 ? sizeof to : sizeof(Element));
  std::memset(to, 0, sizeof to);
  std::memcpy(to, from, count < 0 ? sizeof to : count * sizeof(Element));
}

std::uint32_t pack_bf16(float low, float high);
std::uint32_t pack_f16(float low, float high);
float round_to_f16(float x);
inline float float_of_bits(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline std::uint32_t bits_of_float(float x) { return __builtin_bit_cast(std::uint32_t, x); }

inline void settle(float&) {}
inline unsigned opaque(unsigned x) { return x; }
inline char* opaque(char* x) { return x; }
inline unsigned unhoisted(unsigned x) { return x; }

void start_copy(void* to, const void* from, int bytes, bool real);
template <int bytes>
void copy_async(void* to, const void* from, bool real) {
  start_copy(to, from, bytes, real);
}
void wait_for_copies();

void load_matrices(std::uint32_t (&to)[4], const Bf16* row);
void load_matrices_transposed(std::uint32_t (&to)[4], const Bf16* row);
template <class Element>
void multiply_fragments(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1);

/// Runs `work` now, or records it during a capture.
void enqueue(std::function<void()> work);
/// Records what `work` enqueues.
std::function<void()> record(const std::function<void()>& work);
bool is_recording();

struct Launch {
  void (*enter)(const void* kernel);
  Index blocks;
  int threads, shared_bytes;
};
void launch_bytes(const Launch& shape, const void* kernel, std::size_t bytes);

template <int shared_bytes = 0, class Kernel>
void launch(CudaStream, const Kernel& kernel, Index blocks) {
  static_assert(sizeof(Kernel) <= 4096 && std::is_trivially_copyable_v<Kernel>);
  static_assert(Kernel::threads * Kernel::resident_blocks <= 1536, "all that fit at compute capability 8.6");
  const auto enter = [](const void* arguments) { (*static_cast<const Kernel*>(arguments))(); };
  launch_bytes({enter, blocks, Kernel::threads, shared_bytes}, &kernel, sizeof kernel);
}

}  // namespace tacet::kernels::emulator
