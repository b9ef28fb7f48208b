// A small pool rather than OpenMP's parallel regions. A region ends only when every thread has arrived, so
// one core busy with another program stalls each of a step's hundreds of kernels, and a step takes twenty
// times as long. Here work that a helper has not yet begun is simply taken back.
#include "kernels/cpu/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <new>
#include <system_error>
#include <thread>
#include <vector>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

#include "kernels/cpu/system.h"

namespace tacet::kernels {

enum class Offer { none, open, taken, leave };  // of work, to a helper

namespace {

// The register that holds a thread's floating-point modes, and its bits that flush denormals to zero.
#if defined(__SSE2__)
constexpr std::uint64_t flush_denormals = 0x8040;
std::uint64_t float_modes() { return _mm_getcsr(); }
void set_float_modes(std::uint64_t modes) { _mm_setcsr(static_cast<unsigned>(modes)); }
#elif defined(__aarch64__)
constexpr std::uint64_t flush_denormals = 1 << 24;
std::uint64_t float_modes() {
  std::uint64_t modes = 0;
  asm volatile("mrs %0, fpcr" : "=r"(modes));
  return modes;
}
void set_float_modes(std::uint64_t modes) { asm volatile("msr fpcr, %0" : : "r"(modes) : "memory"); }
#else
constexpr std::uint64_t flush_denormals = 0;
std::uint64_t float_modes() { return 0; }
void set_float_modes(std::uint64_t) {}
#endif

/// Sets the calling thread up for kernels, and hands it back as it was.
class KernelThread {
 public:
  KernelThread() {
    omp_set_num_threads(1);  // OpenBLAS's OpenMP build would start threads of its own
    set_float_modes(modes_ | flush_denormals);
  }
  ~KernelThread() {
    omp_set_num_threads(threads_);
    set_float_modes(modes_);
  }
  KernelThread(const KernelThread&) = delete;
  KernelThread& operator=(const KernelThread&) = delete;

 private:
  int threads_ = omp_get_max_threads();
  std::uint64_t modes_ = float_modes();
};

/// Waits until `offer` is no longer `old`. Kernels follow each other within microseconds, so it polls for a
/// while before it sleeps, yielding to anyone who wants the core.
void await_change(const std::atomic<Offer>& offer, Offer old) {
  const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
  do {
    for (int poll = 0; poll < 2000; ++poll) {
      if (offer.load(std::memory_order_acquire) != old) return;
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < patience);
  offer.wait(old);
}

/// Linux tends to wake a thread on its waker's core, and may leave the two there for a second while another
/// core idles.
void avoid_core(int core) {
  // With more threads than cores, moving cannot help.
  thread_local std::chrono::steady_clock::time_point next_try;
  if (core < 0 || current_core() != core || std::chrono::steady_clock::now() < next_try) return;
  next_try = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
  leave_core(core);
}

/// OpenMP's count follows the cores that the process may use, but knows nothing of a quota.
int default_threads() {
  const int of_openmp = omp_get_max_threads();
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return of_openmp;
  return std::min(of_openmp, cores_in_quota().value_or(of_openmp));
}

/// One `share_out` on a host's team, which may turn out smaller than it was asked to be. The pieces are cut
/// into one run for each worker, as the host cuts its own loops, so that a thread finds its rows in its
/// core's cache. Whoever has finished its run helps with the others.
class TeamWork {
 public:
  TeamWork(Index pieces, int workers, void (*job)(const void*, Index, int), const void* context)
      : runs_(workers), job_(job), context_(context) {
    for (int run = 0; run < workers; ++run) {
      runs_[run].next = pieces * run / workers;
      runs_[run].end = pieces * (run + 1) / workers;
    }
  }

  static void join(void* shared) { static_cast<TeamWork*>(shared)->work(); }

 private:
  struct alignas(128) Run {
    std::atomic<Index> next;
    Index end;
  };

  void work() {
    const int worker = arrivals_++;
    if (worker >= std::ssize(runs_)) return;
    const KernelThread prepared;
    const std::size_t own = omp_get_thread_num();  // 0 for all, if the host has another runtime
    for (std::size_t turn = 0; turn < runs_.size(); ++turn) {
      Run& run = runs_[(own + turn) % runs_.size()];
      for (Index piece = run.next++; piece < run.end; piece = run.next++) job_(context_, piece, worker);
    }
  }

  std::vector<Run> runs_;
  void (*job_)(const void*, Index, int);
  const void* context_;
  std::atomic<int> arrivals_ = 0;
};

}  // namespace

class ThreadPool::Helpers {
 public:
  std::atomic_flag busy;

  ~Helpers() {
    for (Helper& helper : helpers_) {
      helper.post(Offer::leave);
      helper.thread.join();
    }
  }

  /// False if the system gives no more threads, as under a cap on memory.
  bool hire(int workers) {
    for (int worker = static_cast<int>(helpers_.size()) + 1; worker < workers; ++worker) {
      Helper& helper = helpers_.emplace_back();
      try {
        helper.thread = std::thread([this, worker, &helper] { serve(helper, worker); });
      } catch (const std::system_error&) {
        helpers_.pop_back();
        return false;
      }
    }
    return true;
  }

  void run(Index pieces, int workers, void (*job)(const void*, Index, int), const void* context) {
    pieces_ = pieces;
    job_ = job;
    context_ = context;
    next_ = workers;
    callers_core_.store(current_core(), std::memory_order_relaxed);
    for (int worker = 1; worker < workers; ++worker) helpers_[worker - 1].post(Offer::open);
    work(0);
    for (int worker = 1; worker < workers; ++worker) {
      if (helpers_[worker - 1].settle(Offer::none)) work(worker);
    }
    for (int worker = 1; worker < workers; ++worker) await_change(helpers_[worker - 1].offer, Offer::taken);
  }

 private:
  struct alignas(128) Helper {  // a cache line each
    std::atomic<Offer> offer = Offer::none;
    std::thread thread;

    void post(Offer news) {
      offer = news;
      offer.notify_all();
    }
    /// The helper takes an open offer, or the caller withdraws it: only one of them succeeds.
    bool settle(Offer outcome) {
      Offer expected = Offer::open;
      return offer.compare_exchange_strong(expected, outcome);
    }
  };

  /// A worker starts on the piece with its own number, so that consecutive kernels find their rows in the
  /// same core's cache. Further pieces go to whoever is free.
  void work(int worker) {
    for (Index piece = worker; piece < pieces_; piece = next_++) job_(context_, piece, worker);
  }

  void serve(Helper& helper, int worker) {
    const KernelThread prepared;
    for (;;) {
      await_change(helper.offer, Offer::none);
      if (helper.offer == Offer::leave) return;
      avoid_core(callers_core_.load(std::memory_order_relaxed));
      if (!helper.settle(Offer::taken)) continue;
      work(worker);
      helper.post(Offer::none);
    }
  }

  std::deque<Helper> helpers_;
  Index pieces_ = 0;
  void (*job_)(const void*, Index, int) = nullptr;
  const void* context_ = nullptr;
  std::atomic<Index> next_ = 0;
  std::atomic<int> callers_core_ = -1;
};

ThreadPool::ThreadPool() : available_(default_threads()), helpers_(std::make_unique<Helpers>()) {}
ThreadPool::~ThreadPool() = default;

/// The caller wakes its helpers one by one, so n threads take about work/n + n·waking. That is least at
/// n = √(work/waking).
int ThreadPool::threads_for(Index work, Index pieces) const {
  constexpr double waking = 4096;
  const auto best = static_cast<Index>(std::sqrt(static_cast<double>(work) / waking));
  return static_cast<int>(std::clamp<Index>(std::min(best, pieces), 1, threads()));
}

void ThreadPool::run(Index pieces, int workers, void (*job)(const void*, Index, int), const void* context) {
  if (workers > 1 && team_ != nullptr) {
    TeamWork work(pieces, workers, job, context);
    return team_(TeamWork::join, &work, threads(), 0);  // all of them, since OpenMP ends those left out
  }
  const KernelThread prepared;
  if (workers > 1 && !helpers_->busy.test_and_set()) {
    const bool is_staffed = helpers_->hire(workers);
    if (is_staffed) helpers_->run(pieces, workers, job, context);
    helpers_->busy.clear();
    if (!is_staffed) throw std::bad_alloc();
  } else {  // small work, or another of the program's threads has the pool
    for (Index piece = 0; piece < pieces; ++piece) job(context, piece, 0);
  }
}

}  // namespace tacet::kernels
