#include "engine/device.h"

#include <optional>

#include "engine/allocator.h"
#include "engine/backend.h"
#include "engine/check.h"
#include "kernels/cpu/threads.h"

namespace tacet {
namespace internal {
namespace {

std::optional<kernels::GpuSearch> stand_in_gpu;

}  // namespace

const kernels::GpuSearch& gpu_search() {
  if (stand_in_gpu) return *stand_in_gpu;
  static const kernels::GpuSearch found = kernels::find_gpu();
  return found;
}

void use_gpu(kernels::Backend* stand_in) { stand_in_gpu = kernels::GpuSearch{stand_in, "", true}; }

kernels::Backend& backend(Device device) {
  if (device == Device::cpu) return kernels::cpu_backend();
  require(has_gpu(), "cannot use the GPU: {}", gpu_search().reason);
  return *gpu_search().backend;
}

kernels::Scratch scratch_on(Device device) {
  return [device, held = std::vector<std::shared_ptr<void>>()](std::size_t bytes) mutable {
    return held.emplace_back(allocator(device).allocate(bytes)).get();
  };
}

}  // namespace internal

bool has_gpu() { return internal::gpu_search().backend != nullptr; }

std::string describe(Device device) {
  return device == Device::cuda && !has_gpu() ? internal::gpu_search().reason
                                              : internal::backend(device).describe();
}

void set_threads(int count) {
  require(count >= 0 && count <= 1024, "cannot use {} threads; give 1 to 1024", count);
  kernels::set_thread_count(count);
}

int threads() { return kernels::thread_count(); }

void synchronize(Device device) { internal::backend(device).synchronize(); }

MemoryUse memory_use(Device device) { return internal::allocator(device).use(); }

void reset_peak_memory(Device device) { internal::allocator(device).reset_peak(); }

}  // namespace tacet
