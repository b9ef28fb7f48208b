#include "engine/context.h"

#include <utility>

#include "engine/check.h"
#include "kernels/cpu/threads.h"

namespace tacet::internal {
namespace {

thread_local ExecutionContext* chosen_context = nullptr;

}  // namespace

ExecutionContext::ExecutionContext(std::optional<kernels::CudaStream> stream)
    : stream_(stream),
      pool_(std::make_shared<kernels::ThreadPool>()),
      cpu_(kernels::open_cpu(pool_)),
      cpu_allocator_(std::make_shared<Allocator>(Device::cpu, cpu_)) {}

const kernels::GpuSearch& ExecutionContext::gpu() {
  if (!gpu_) gpu_ = kernels::open_gpu(stream_);
  return *gpu_;
}

kernels::Backend& ExecutionContext::backend(Device device) {
  if (device == Device::cpu) return *cpu_;
  require(gpu().backend != nullptr, "cannot use the GPU: {}", gpu().reason);
  return *gpu().backend;
}

Allocator& ExecutionContext::allocator(Device device) {
  if (device == Device::cpu) return *cpu_allocator_;
  backend(device);  // throws if there is none
  if (!gpu_allocator_) gpu_allocator_ = std::make_shared<Allocator>(device, gpu().backend);
  return *gpu_allocator_;
}

void ExecutionContext::use_gpu(std::shared_ptr<kernels::Backend> stand_in, std::string driver) {
  gpu_ = {.backend = std::move(stand_in), .card_found = true, .software = std::move(driver)};
}

void ExecutionContext::check_after_next_wait(const void* subject, std::function<void()> check) {
  waiting_checks_.emplace(subject, std::move(check));
}

void ExecutionContext::run_waiting_checks() {
  // Each leaves the list before it runs, since it may itself wait.
  while (!waiting_checks_.empty()) waiting_checks_.extract(waiting_checks_.begin()).mapped()();
}

ExecutionContext& current_context() {
  // Never destroyed: a static tensor may be used at any time, and at exit CUDA may be gone already.
  static auto* const usual = new ExecutionContext;
  return chosen_context != nullptr ? *chosen_context : *usual;
}

UseContext::UseContext(ExecutionContext& context) : before_(std::exchange(chosen_context, &context)) {}
UseContext::~UseContext() { chosen_context = before_; }

kernels::Scratch scratch_on(Device device) {
  return [device, held = std::vector<std::shared_ptr<void>>()](std::size_t bytes) mutable {
    return held.emplace_back(allocator(device).allocate(bytes)).get();
  };
}

}  // namespace tacet::internal
