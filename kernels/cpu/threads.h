// The CPU's threads. All parallel work goes through a pool's `share_out`.
#pragma once

#include <memory>

#include "kernels/types.h"

namespace tacet::kernels {

/// Its helper threads start when first needed, and end with it.
class ThreadPool {
 public:
  ThreadPool();
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  /// The caller counts as one. 0 restores the default, which is OpenMP's within a container's quota.
  void set_threads(int count) { chosen_ = count; }
  int threads() const { return chosen_ > 0 ? chosen_ : available_; }

  /// A host program's OpenMP threads spin between its regions, and would take the cores from our helpers. So
  /// they can do the work instead. `team` is its runtime's GOMP_parallel, or null for our own helpers.
  using Team = void (*)(void (*member)(void*), void* context, unsigned threads, unsigned flags);
  void use_team(Team team) { team_ = team; }

  /// How many threads `work` (about one unit for each element touched) is worth, out of `pieces` at most.
  int threads_for(Index work, Index pieces) const;

  /// Calls `job(piece, worker)` for each piece, on up to `workers` threads numbered from 0.
  /// Which worker gets a piece varies, so no result may depend on it; a job must not throw.
  /// Denormals are flushed meanwhile: tenth powers reach them all the time, and they cost a hundred cycles.
  template <class Job>
  void share_out(Index pieces, int workers, const Job& job) {
    const auto call = [](const void* context, Index piece, int worker) {
      (*static_cast<const Job*>(context))(piece, worker);
    };
    run(pieces, workers, call, &job);
  }

 private:
  class Helpers;
  void run(Index pieces, int workers, void (*job)(const void*, Index, int), const void* context);

  int available_;
  int chosen_ = 0;
  Team team_ = nullptr;
  std::unique_ptr<Helpers> helpers_;
};

}  // namespace tacet::kernels
