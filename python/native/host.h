// Where a call from Python runs: on whose threads, on which stream, and in whose memory.
#pragma once

#include <cstdint>
#include <mutex>

#include "engine/context.h"
#include "ops/attention/variant.h"

namespace tacet::python {

struct Host {
  int threads = 0;          // 0: the pool's default
  std::uintptr_t team = 0;  // the address of the host's GOMP_parallel, if it has one
  int card = -1;            // the thread's current GPU, for a call there
  std::uintptr_t stream = 0;
  internal::Allocator::Lender lend;  // memory on that GPU

  Device device() const { return card < 0 ? Device::cpu : Device::cuda; }
};

/// While it lives, this thread computes as the host says. Make it without the GIL, since it may wait for a
/// thread that needs that.
///
/// Each thread has a context of its own for the CPU, so calls run side by side. They take turns where they
/// share something: a GPU's context, or what has been compiled of a formula.
class Hosted {
 public:
  Hosted(const Host& host, const Variant& variant);

 private:
  std::unique_lock<std::mutex> turn_;
  internal::UseContext context_;
};

/// Makes the child of a fork begin afresh, without its parent's threads.
void prepare_for_forks();

}  // namespace tacet::python
