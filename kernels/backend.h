// All that the engine asks of a device. Work is queued in order, and may finish after a call returns.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "kernels/attention.h"
#include "kernels/delta_rule.h"

struct CUstream_st;

namespace tacet::kernels {

class ThreadPool;
using CudaStream = CUstream_st*;  // cudaStream_t, without CUDA's headers

/// A batch of matrices, row-major unless `transposed`. `lead` is the distance between stored rows.
struct Matrices {
  void* data = nullptr;
  Index lead = 0, batch_stride = 0;
  bool transposed = false;
};

/// c = a·b + bias, or c += a·b.      a: [m, k],  b: [k, n],  c: [m, n], never transposed
struct Matmul {
  DType dtype = DType::f32;              // of a and b
  DType result = DType::f32;             // of c and bias: `dtype` or its wide type
  Index batch = 1, m = 0, n = 0, k = 0;  // none is 0
  Matrices a, b, c;
  const void* bias = nullptr;  // [n]
  bool accumulate = false;
  bool is_symmetric = false;  // c is known to be, so a back end may compute half of it
  bool widens_b = false;      // b is bf16 beside an f32 a. Only on the CPU, for one row times a transposed b.
};

/// table[ids[i]] += rows[i], in a fixed order. An id outside the table is skipped. All are contiguous.
struct Scatter {
  DType dtype = DType::f32;  // f32 or f64
  Index count = 0, width = 0, table_rows = 0;
  const std::int32_t* ids = nullptr;
  const void* rows = nullptr;
  void* table = nullptr;
};

/// Lends working memory from the engine's allocator, aligned to 256 bytes, until the call's work is done.
using Scratch = std::function<void*(std::size_t bytes)>;

enum RuleKernel {
  forward_kernel,
  merge_kernel,
  backward_queries_kernel,
  backward_keys_kernel,
  rule_kernel_count
};

/// Attention kernels that the build does not hold: those of a formula, or those with products in f16.
struct RuleRequest {
  std::string printed;  // the struct that kernels/math/formula/printed_rule.h describes
  int index = 0;        // a `rule_index`, if nothing is printed
  DType dtype = DType::f32;
  Index width = 0;      // the larger of D and Dv
  bool in_f16 = false;  // the tensors are f32, and the tensor cores multiply them in f16
};

/// Those kernels, or the reason why there are none.
struct CompiledRule {
  RuleRequest request;
  const void* kernels[rule_kernel_count] = {};
  std::string failure;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string describe() const = 0;
  virtual std::size_t total_memory() const = 0;
  /// Whether it multiplies bf16 faster than f32. If not, as on a T4, it is given no Matmul in bf16.
  virtual bool multiplies_bf16() const = 0;

  /// Aligned to 256 bytes. Null when the device is full.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* block) = 0;
  /// After `upload` returns, the host may reuse `from`. `download` waits for all earlier work.
  virtual void upload(void* to, const void* from, std::size_t bytes) = 0;
  virtual void download(void* to, const void* from, std::size_t bytes) = 0;
  virtual void synchronize() = 0;

  /// Runs the row kernel whose `kernel_tag` is at `tag`; see kernels/math/row_kernels.h.
  virtual void run_rows(const void* tag, const void* kernel, DType dtype, const Grid& grid) = 0;
  virtual void matmul(const Matmul& product, const Scratch& scratch) = 0;
  virtual void scatter(const Scatter& scatter, const Scratch& scratch) = 0;
  virtual void attend(const Attention& call, const Scratch& scratch) = 0;
  virtual void attend_backward(const Attention& call, const AttentionGradients& gradients,
                               const Scratch& scratch) = 0;

  /// The delta rule's forward pass or, given gradients, its backward pass. Returns false and does nothing if
  /// the row kernels of delta_scan.h are to do it, step by step.
  virtual bool delta_rule_in_chunks(const DeltaRule& /*rule*/, const DeltaGradients* /*gradients*/,
                                    const Scratch& /*scratch*/) {
    return false;
  }

  /// Each is compiled once, and stays for the back end's life. Null on a device that does not compile.
  virtual const CompiledRule* compile_rule(const RuleRequest& /*request*/) { return nullptr; }

  /// Calls `work`, recording what it queues instead of running it, and returns a function that replays the
  /// record. A device without graphs returns an empty function and does not call `work`.
  virtual std::function<void()> capture(const std::function<void()>& /*work*/) { return {}; }
};

std::shared_ptr<Backend> open_cpu(std::shared_ptr<ThreadPool> pool);

/// The GPU, or the reason why there is none to use.
struct GpuSearch {
  std::shared_ptr<Backend> backend;
  std::string reason;
  bool card_found = false;  // true with no back end: a card that this build cannot use
  std::string software;     // the versions of the driver and the libraries
};

/// A back end that queues its work on `stream`, or on a stream of its own.
/// Defined in kernels/cuda/, or in kernels/no_cuda/ for a build without the CUDA Toolkit.
GpuSearch open_gpu(std::optional<CudaStream> stream);

}  // namespace tacet::kernels
