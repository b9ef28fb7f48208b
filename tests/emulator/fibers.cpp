#include "tests/emulator/fibers.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>

#include "kernels/math/random.h"

#if defined(__SANITIZE_ADDRESS__)
#define TACET_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TACET_ADDRESS_SANITIZER
#endif
#endif
#ifdef TACET_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

#if defined(__x86_64__) && defined(__ELF__)
// Saves the registers that a call must preserve, and swaps stacks. `swapcontext` also makes a system call,
// which would be most of the emulator's time.
extern "C" void tacet_swap_stacks(void** save, void* load);
asm(R"(
  .pushsection .text
  .globl tacet_swap_stacks
  .type tacet_swap_stacks, @function
tacet_swap_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#define TACET_OWN_SWITCH
#else
#include <ucontext.h>
#endif

namespace tacet::kernels::emulator {
namespace {

constexpr int lanes_of_warp = 32;
constexpr int threads_of_warpgroup = 128;
constexpr std::size_t stack_bytes = 128 << 10;

/// A place where a thread can stop and go on.
struct Context {
  const void* stack = nullptr;
  std::size_t bytes = 0;

#ifdef TACET_OWN_SWITCH
  void* top = nullptr;
  void prepare(char* memory, void (*start)()) {
    auto** end = reinterpret_cast<void**>(memory + bytes);
    std::fill(end - 8, end, nullptr);  // six registers, where to go, and a return address for `start`
    end[-2] = reinterpret_cast<void*>(start);
    top = end - 8;
  }
  void swap_to(Context& next) { tacet_swap_stacks(&top, next.top); }
#else
  ucontext_t state;
  void prepare(char* memory, void (*start)()) {
    getcontext(&state);
    state.uc_stack.ss_sp = memory;
    state.uc_stack.ss_size = bytes;
    makecontext(&state, start, 0);
  }
  void swap_to(Context& next) { swapcontext(&state, &next.state); }
#endif
};

struct Meeting {
  Instruction instruction = nullptr;
  int count = 0, arrived = 0;
};

struct Scheduler {
  Context host, fibers[most_threads];
  std::unique_ptr<char[]> stacks[most_threads];
  const std::function<void()>* thread = nullptr;
  int current = -1, previous = -1, unfinished = 0;                        // −1 is the host
  int ready[most_threads] = {}, ready_count = 0;                          // the last one runs next
  Meeting of_lanes[most_threads], of_warpgroups[most_threads], of_block;  // by first thread
  void* operands[most_threads] = {};
  const char* trouble = nullptr;
  std::uint64_t draws = 0;

  Context& context(int index) { return index < 0 ? host : fibers[index]; }

  Meeting& meeting_of(int first, int count) {
    if (count <= lanes_of_warp) return of_lanes[first];
    return count <= threads_of_warpgroup ? of_warpgroups[first] : of_block;
  }

  /// Lets threads go on, warp by warp. A random xor shuffles both the warps and the lanes.
  void release(int first, int count) {
    const auto draw = static_cast<int>(random_word(0, draws++) % static_cast<unsigned>(count));
    const int shuffle = draw % (count & -count);
    const int turn = draw - shuffle;  // of three warpgroups, which no xor would keep in range
    for (int i = 0; i < count; ++i) ready[ready_count++] = first + ((i ^ shuffle) + turn) % count;
  }

  /// `for_good`: the running thread will never go on.
  void run_next([[maybe_unused]] bool for_good) {
    const int next = ready_count > 0 ? ready[--ready_count] : -1;
    if (next == current) return;
    previous = current;
    current = next;
    void* shadow_stack = nullptr;
#ifdef TACET_ADDRESS_SANITIZER
    __sanitizer_start_switch_fiber(for_good ? nullptr : &shadow_stack, context(next).stack,
                                   context(next).bytes);
#endif
    context(previous).swap_to(context(next));
    arrive(shadow_stack);
  }
  void arrive([[maybe_unused]] void* shadow_stack) {
#ifdef TACET_ADDRESS_SANITIZER
    __sanitizer_finish_switch_fiber(shadow_stack, &context(previous).stack, &context(previous).bytes);
#endif
  }
};

Scheduler scheduler;

void start_fiber() {
  scheduler.arrive(nullptr);
  (*scheduler.thread)();
  --scheduler.unfinished;
  scheduler.run_next(true);
}

void prepare_fiber(int index) {
  std::unique_ptr<char[]>& stack = scheduler.stacks[index];
  if (!stack) stack = std::make_unique_for_overwrite<char[]>(stack_bytes);
  Context& fiber = scheduler.fibers[index];
  // Stacks that all ended at the same place in a page would compete for the same lines of the cache.
  fiber.stack = stack.get();
  fiber.bytes = stack_bytes - static_cast<std::size_t>(index % 64) * 320;
#ifdef TACET_ADDRESS_SANITIZER
  const std::size_t abandoned = scheduler.trouble != nullptr ? fiber.bytes : 1024;  // frames never left
  __asan_unpoison_memory_region(stack.get() + fiber.bytes - abandoned, abandoned);
#endif
  fiber.prepare(stack.get(), start_fiber);
  scheduler.of_lanes[index] = {};
  scheduler.of_warpgroups[index] = {};
}

}  // namespace

void run_threads(int count, const std::function<void()>& thread) {
  if (count < lanes_of_warp || count > most_threads || count % lanes_of_warp != 0)
    throw std::logic_error("the emulator runs blocks of 1 to 16 whole warps");
  for (int index = 0; index < count; ++index) prepare_fiber(index);
  scheduler.thread = &thread;
  scheduler.unfinished = count;
  scheduler.of_block = {};
  scheduler.trouble = nullptr;
  scheduler.release(0, count);
  scheduler.run_next(false);
  if (scheduler.unfinished > 0 && scheduler.trouble == nullptr)
    scheduler.trouble = "threads wait at a barrier that others never reach";
  if (scheduler.trouble != nullptr) throw std::logic_error(std::string("GPU emulator: ") + scheduler.trouble);
}

int current_thread() { return scheduler.current; }

void meet(int first, int count, Instruction instruction, void* operand) {
  Meeting& meeting = scheduler.meeting_of(first, count);
  if (meeting.arrived == 0) meeting = {instruction, count, 0};
  if (meeting.instruction != instruction || meeting.count != count)
    fault("threads that must act together run different instructions");
  scheduler.operands[scheduler.current] = operand;
  if (++meeting.arrived == count) {
    meeting.arrived = 0;
    instruction(scheduler.operands + first, count);
    scheduler.release(first, count);
  }
  scheduler.run_next(false);
}

void sleep() { scheduler.run_next(false); }
void wake(int thread) { scheduler.release(thread, 1); }

void fault(const char* reason) {
  scheduler.trouble = reason;
  scheduler.ready_count = 0;
  scheduler.run_next(true);
  std::abort();  // only a fiber may call this, and it never comes back
}

}  // namespace tacet::kernels::emulator
