// Internal: where work runs. A context owns all that computing needs and keeps: the CPU's threads, the GPU's
// stream with cuBLAS's handles and plans, and an allocator for each device.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "engine/allocator.h"
#include "kernels/backend.h"

namespace tacet::internal {

/// Tensors may outlive it.
class ExecutionContext {
 public:
  /// GPU work goes to `stream`, such as a host program's, or else to a stream of the context's own.
  explicit ExecutionContext(std::optional<kernels::CudaStream> stream = {});
  ExecutionContext(const ExecutionContext&) = delete;
  ExecutionContext& operator=(const ExecutionContext&) = delete;

  kernels::ThreadPool& pool() { return *pool_; }
  /// What the search for a GPU found. It runs once, when first asked.
  const kernels::GpuSearch& gpu();
  /// These two throw, with the reason, if there is no GPU to use.
  kernels::Backend& backend(Device device);
  Allocator& allocator(Device device);

  /// Makes `stand_in` serve Device::cuda. Tests run the emulator this way, before they make a tensor there.
  /// It undergoes the first-use check only if it is given the name of a `driver`.
  void use_gpu(std::shared_ptr<kernels::Backend> stand_in, std::string driver = "");

  /// The first-use checks that this context's GPU has passed; see ops/check/first_use.h.
  std::set<std::pair<const void*, std::array<Index, 8>>> passed_checks;

  /// For a fault that only the GPU knows of: `check` runs once, when the host has next waited for the GPU
  /// anyway. There is one check for each `subject`.
  void check_after_next_wait(const void* subject, std::function<void()> check);
  /// Whoever has waited for the GPU calls this. It throws what a check throws.
  void run_waiting_checks();

 private:
  std::optional<kernels::CudaStream> stream_;
  std::shared_ptr<kernels::ThreadPool> pool_;
  std::shared_ptr<kernels::Backend> cpu_;
  std::optional<kernels::GpuSearch> gpu_;
  std::shared_ptr<Allocator> cpu_allocator_, gpu_allocator_;
  std::map<const void*, std::function<void()>> waiting_checks_;
};

/// The context of the calling thread's innermost UseContext, or else the process's default.
ExecutionContext& current_context();

class UseContext {
 public:
  explicit UseContext(ExecutionContext& context);
  ~UseContext();
  UseContext(const UseContext&) = delete;
  UseContext& operator=(const UseContext&) = delete;

 private:
  ExecutionContext* before_;
};

// Of the current context.
inline kernels::Backend& backend(Device device) { return current_context().backend(device); }
inline Allocator& allocator(Device device) { return current_context().allocator(device); }

/// Working memory for one call of a back end. It returns to the allocator when the function is destroyed.
kernels::Scratch scratch_on(Device device);

}  // namespace tacet::internal
