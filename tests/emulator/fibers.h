// Runs the threads of a block one at a time, each on a stack of its own, switching only where they meet.
//
// The order is unkind. A warp runs as far ahead of the others as its barriers allow, and so does a lane,
// and which of them goes first keeps changing. A missing barrier then shows as a wrong number.
#pragma once

#include <cstddef>
#include <functional>

namespace tacet::kernels::emulator {

inline constexpr int most_threads = 512;

/// Calls `thread` once for each of `count` threads. Throws std::logic_error after a fault or a deadlock.
void run_threads(int count, const std::function<void()>& thread);

/// The one that is running.
int current_thread();

/// Carries out one instruction for all who meet. `operands[i]` is what the i-th of them brought.
using Instruction = void (*)(void* const* operands, int count);

/// Waits until `count` threads, from `first` on, have all come with the same instruction.
void meet(int first, int count, Instruction instruction, void* operand);

/// The running thread stops until another wakes it.
void sleep();
void wake(int thread);

/// Stops the block, as the hardware would.
[[noreturn]] void fault(const char* reason);

}  // namespace tacet::kernels::emulator
