#include "kernels/cpu/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace tacet::kernels {
namespace {

std::atomic<int> chosen_threads = 0;

/// Sets the calling thread up for kernels, and hands it back as it was.
class KernelThread {
 public:
  KernelThread() {
    omp_set_num_threads(1);  // OpenBLAS's OpenMP build would start threads of its own
#ifdef __SSE2__
    constexpr unsigned flush_inputs_and_results = 0x8040;
    _mm_setcsr(control_ | flush_inputs_and_results);
#endif
  }
  ~KernelThread() {
    omp_set_num_threads(threads_);
#ifdef __SSE2__
    _mm_setcsr(control_);
#endif
  }
  KernelThread(const KernelThread&) = delete;
  KernelThread& operator=(const KernelThread&) = delete;

 private:
  int threads_ = omp_get_max_threads();
#ifdef __SSE2__
  unsigned control_ = _mm_getcsr();
#endif
};

}  // namespace

int thread_count() {
  static const int available = omp_get_max_threads();
  return chosen_threads > 0 ? chosen_threads.load() : available;
}

void set_thread_count(int count) { chosen_threads = count; }

int threads_for(Index work, Index pieces) {
  constexpr Index least_work = 8192;  // waking a thread costs about this much
  return static_cast<int>(std::clamp<Index>(std::min(work / least_work, pieces), 1, thread_count()));
}

void share_out(Index pieces, int workers, void (*job)(const void*, Index, int), const void* context) {
  if (workers <= 1) {
    const KernelThread prepared;
    for (Index piece = 0; piece < pieces; ++piece) job(context, piece, 0);
    return;
  }
  // Each worker starts on the piece with its own number, so that consecutive kernels find their rows in
  // the same core's cache. Further pieces go to whoever is free.
  std::atomic<Index> next = workers;
#pragma omp parallel num_threads(workers)
  {
    const KernelThread prepared;
    for (int worker = omp_get_thread_num(); worker < workers; worker += omp_get_num_threads()) {
      for (Index piece = worker; piece < pieces; piece = next++) job(context, piece, worker);
    }
  }
}

}  // namespace tacet::kernels
