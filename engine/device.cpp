#include "engine/device.h"

#include "engine/check.h"
#include "engine/context.h"
#include "kernels/cpu/threads.h"

namespace tacet {

bool has_gpu() { return internal::current_context().gpu().backend != nullptr; }

std::string describe(Device device) {
  return device == Device::cuda && !has_gpu() ? internal::current_context().gpu().reason
                                              : internal::backend(device).describe();
}

DType default_dtype(Device device) {
  return device == Device::cuda && internal::backend(device).multiplies_bf16() ? DType::bf16 : DType::f32;
}

void set_threads(int count) {
  require(count >= 0 && count <= 1024, "cannot use {} threads; give 1 to 1024", count);
  internal::current_context().pool().set_threads(count);
}

int threads() { return internal::current_context().pool().threads(); }

void synchronize(Device device) {
  internal::backend(device).synchronize();
  if (device == Device::cuda) internal::current_context().run_waiting_checks();
}

MemoryUse memory_use(Device device) { return internal::allocator(device).use(); }

void reset_peak_memory(Device device) { internal::allocator(device).reset_peak(); }

}  // namespace tacet
