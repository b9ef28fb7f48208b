#include "python/native/host.h"

#include <pthread.h>

#include <map>
#include <memory>

#include "kernels/cpu/threads.h"

namespace tacet::python {
namespace {

using internal::ExecutionContext;

std::mutex turns;
thread_local std::unique_ptr<ExecutionContext> cpu_context;
bool is_forked = false;

/// The old context is abandoned, since ending it would wait for threads that the child does not have.
void begin_afresh() {
  std::construct_at(&turns);
  std::construct_at(&cpu_context);
  is_forked = true;
}

std::unique_lock<std::mutex> turn_if_shared(const Host& host, const Variant& variant) {
  const bool shares = host.device() == Device::cuda || !variant.formulas().empty();
  return shares ? std::unique_lock(turns) : std::unique_lock<std::mutex>();
}

// NOLINTBEGIN(performance-no-int-to-ptr): Python has only numbers for addresses

ExecutionContext& gpu_context(const Host& host) {
  // Never destroyed: at exit CUDA and Python may be gone already.
  static auto& contexts = *new std::map<std::pair<int, std::uintptr_t>, ExecutionContext>;
  const auto stream = reinterpret_cast<kernels::CudaStream>(host.stream);
  ExecutionContext& context = contexts.try_emplace({host.card, host.stream}, stream).first->second;
  context.allocator(Device::cuda).borrow_from(host.lend);
  return context;
}

ExecutionContext& context_for(const Host& host) {
  if (!cpu_context) cpu_context = std::make_unique<ExecutionContext>();
  ExecutionContext& context = host.device() == Device::cuda ? gpu_context(host) : *cpu_context;
  context.pool().set_threads(host.threads);
  // After a fork, GCC's OpenMP waits for ever for its old team.
  context.pool().use_team(is_forked ? nullptr : reinterpret_cast<kernels::ThreadPool::Team>(host.team));
  return context;
}

// NOLINTEND(performance-no-int-to-ptr)

}  // namespace

Hosted::Hosted(const Host& host, const Variant& variant)
    : turn_(turn_if_shared(host, variant)), context_(context_for(host)) {}

void prepare_for_forks() { pthread_atfork(nullptr, nullptr, begin_afresh); }

}  // namespace tacet::python
