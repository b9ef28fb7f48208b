// The virtual card: what stands behind its CUDA runtime (runtime.cpp) and its cuBLAS (blas.cpp).
// docs/gpu.md says how to use it.
#pragma once

#include <driver_types.h>

#include <deque>
#include <fstream>
#include <functional>
#include <list>
#include <optional>

#include "tests/virtual_card/grid.h"

namespace tacet::virtual_card {

/// What is to go wrong, as `cudaMalloc=2,cudaLaunchKernel=719@5,wrong=Forward`: a function and the error that
/// it returns, always or from its n-th call on; or `wrong`, and part of the name of kernels that
/// miscalculate.
class Faults {
 public:
  explicit Faults(const std::string& settings = "");

  const std::string& settings() const { return settings_; }
  /// Counts a call. Returns the error to inject, if there is one.
  std::optional<int> error_of(const std::string& function);
  bool spoils(const std::string& kernel) const;

 private:
  struct Injection {
    int error, calls_left;
  };
  std::string settings_;
  std::map<std::string, Injection> errors_;
  std::vector<std::string> wrong_;
};

/// A kernel, a product or a copy. It returns how many tensor-core instructions it ran.
struct Work {
  std::string name;
  std::function<std::size_t()> run;
  std::size_t shared_bytes = 0;
};
using Graph = std::vector<Work>;

/// A kernel that the program has registered.
struct CompiledKernel {
  std::string symbol, name;
  std::size_t most_shared_bytes = 48 << 10;
  const Module* module = nullptr;  // if the program loaded it; else one of the build's files has it
  std::optional<Kernel> decoded{};
};

/// Which card is played.
struct Model {
  const char* name;
  int capability;  // as 75 for 7.5
  int most_shared_bytes;

  bool lacks(std::string_view instruction) const;
};
inline constexpr Model t4{"virtual T4", 75, 64 << 10};
/// It has the tightest limits of any card with bf16.
inline constexpr Model geforce{"virtual card", 86, 99 << 10};

/// One card, whose streams share one queue. It does no work until the host waits for it, which is as late as
/// a real card may.
class Card {
 public:
  Card();

  const Model model;  // a T4 if the build has code for one
  GlobalMemory memory;
  Faults faults;
  std::map<const void*, CompiledKernel> kernels;  // by the address of the host's stub
  std::map<const void*, std::size_t> pinned;      // host memory, and its size

  cudaError_t last_error = cudaSuccess;
  cudaError_t fatal_error = cudaSuccess;  // after a kernel's fault, every call returns it

  struct Capture {
    cudaStream_t stream;
    cudaStreamCaptureMode mode;
    Graph graph{};
    bool invalidated = false;
  };
  std::optional<Capture> capture;
  cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

  /// Reads the kernel's PTX on first use. An instruction that the card does not know ends the process.
  const Kernel& load(CompiledKernel& kernel);

  /// Records the work during a capture, and else queues it.
  cudaError_t submit(Work work);
  void replay(const Graph& graph);
  /// How much work has been queued since the start.
  std::size_t submitted() const { return finished_ + queue_.size(); }
  /// Works until that much is done.
  cudaError_t finish(std::size_t count);

 private:
  struct Queued {
    Work work;
    std::size_t replay;  // counted from 1; 0 outside a graph
  };
  void start_trace();

  std::list<Module> modules_;
  std::deque<Queued> queue_;
  std::size_t finished_ = 0, replays_ = 0;
  std::ofstream trace_;
};

Card& card();

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

/// Says on standard error why the card refuses a call, since an error code says little. Returns the code.
template <class Status>
Status refuse(Status status, const std::string& why) {
  std::fprintf(stderr, "virtual card: %s\n", why.c_str());
  return status;
}

}  // namespace tacet::virtual_card
