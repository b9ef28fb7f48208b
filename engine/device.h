// Finding and asking about devices.
#pragma once

#include <cstddef>
#include <string>

#include "kernels/types.h"

namespace tacet {

bool has_gpu();

/// The hardware's name; for a GPU that cannot be used, the reason.
std::string describe(Device device);

/// The type of activations: bf16 on a GPU that has instructions for it, and else f32.
DType default_dtype(Device device);

/// The CPU's threads. 0 restores the default: $OMP_NUM_THREADS, or one for each core.
void set_threads(int count);
int threads();

/// Waits for all work queued on the device.
void synchronize(Device device);

/// In bytes. `peak` is the most that tensors and scratch have held at once since `reset_peak_memory`.
struct MemoryUse {
  std::size_t now, peak, total;
};
MemoryUse memory_use(Device device);
void reset_peak_memory(Device device);

}  // namespace tacet
