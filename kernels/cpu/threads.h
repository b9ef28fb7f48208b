// The CPU's threads. All parallel work goes through `share_out`.
#pragma once

#include "kernels/types.h"

namespace tacet::kernels {

int thread_count();
void set_thread_count(int count);

/// How many threads `work` (about one unit for each element touched) is worth, out of `pieces` at most.
int threads_for(Index work, Index pieces);

/// Calls `job(context, piece, worker)` for each piece, on up to `workers` threads numbered from 0.
/// Which worker gets a piece varies, so no result may depend on it; a job must not throw.
/// Denormals are flushed meanwhile: tenth powers reach them all the time, and they cost a hundred cycles.
void share_out(Index pieces, int workers, void (*job)(const void*, Index, int), const void* context);

template <class Job>
void share_out(Index pieces, int workers, const Job& job) {
  const auto call = [](const void* context, Index piece, int worker) {
    (*static_cast<const Job*>(context))(piece, worker);
  };
  share_out(pieces, workers, call, &job);
}

}  // namespace tacet::kernels
