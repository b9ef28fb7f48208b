#include "kernels/cuda/matmul.h"

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>

#include "kernels/cuda/column_major.h"
#include "kernels/cuda/entries.h"
#include "kernels/cuda/runtime.h"
#include "kernels/math/rows/copy.h"

namespace tacet::kernels::cuda {
namespace {

constexpr std::uint64_t most_workspace = 32 << 20;  // what NVIDIA advises for Hopper
constexpr Index most_batch = 65535;                 // a grid's third axis

void check_blas(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS failed while ") + doing + ": " +
                             cublasLtGetStatusString(status));
}

/// cuBLASLt says either for a product that it cannot do, such as one with a bias and a side of 1.
bool is_refusal(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
}

cudaDataType blas_type(DType dtype) { return dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F; }
cublasOperation_t blas_operation(const ColumnMajor& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/// The largest power of two, up to 256, that divides the address of every stored column.
std::uint32_t alignment(const void* data, const ColumnMajor& matrix, DType dtype) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(data) | matrix.lead * size_of(dtype) |
                              matrix.batch_stride * size_of(dtype) | 256U;
  return static_cast<std::uint32_t>(bits & ~(bits - 1));
}

/// All that the choice of an algorithm depends on.
struct Problem {
  ColumnMajorProduct shapes;
  DType dtype, result;
  Index batch;
  bool with_bias;
  std::array<std::uint32_t, 4> alignments;  // of left, right, result and bias

  explicit Problem(const Matmul& p)
      : shapes(column_major(p)),
        dtype(p.dtype),
        result(p.result),
        batch(p.batch),
        with_bias(p.bias != nullptr),
        alignments{alignment(p.b.data, shapes.left, dtype), alignment(p.a.data, shapes.right, dtype),
                   alignment(p.c.data, shapes.result, result), alignment(p.bias, {}, result)} {}
  auto operator<=>(const Problem&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A problem in cuBLASLt's terms, with its algorithm. That comes from the heuristic, never from timing, so
/// every run on the same card and library picks the same one.
class Plan {
 public:
  Plan(cublasLtHandle_t library, const Problem& problem) : library_(library) {
    // COMPUTE_32F is true f32: TF32 is a compute type of its own.
    check_blas(cublasLtMatmulDescInit(&operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing a product");
    set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, blas_operation(problem.shapes.left));
    set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, blas_operation(problem.shapes.right));
    if (problem.with_bias) set<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    describe(left_, problem.shapes.left, problem.dtype, problem.batch);
    describe(right_, problem.shapes.right, problem.dtype, problem.batch);
    describe(result_, problem.shapes.result, problem.result, problem.batch);
  }

  /// Returns false if cuBLASLt has no algorithm for this.
  bool run(const Problem& problem, const Matmul& p, const Queue& queue) {
    // The heuristic reads the bias's alignment from this address.
    if (problem.with_bias) set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);
    if (found_ < 0) choose(problem);
    if (found_ == 0) return false;
    const float alpha = 1, beta = p.accumulate && !problem.with_bias ? 1 : 0;
    void* workspace = choice_.workspaceSize > 0 ? queue.scratch(choice_.workspaceSize) : nullptr;
    const cublasStatus_t status = cublasLtMatmul(
        library_, &operation_, &alpha, p.b.data, &left_, p.a.data, &right_, &beta, p.c.data, &result_,
        p.c.data, &result_, &choice_.algo, workspace, choice_.workspaceSize, queue.stream);
    if (is_refusal(status)) {
      found_ = 0;
      return false;
    }
    check_blas(status, "multiplying");
    return true;
  }

 private:
  template <class Value>
  void set(cublasLtMatmulDescAttributes_t name, Same<Value> value) {
    check_blas(cublasLtMatmulDescSetAttribute(&operation_, name, &value, sizeof value),
               "describing a product");
  }

  static void describe(cublasLtMatrixLayoutOpaque_t& layout, const ColumnMajor& matrix, DType dtype,
                       Index batch) {
    const auto set_layout = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      check_blas(cublasLtMatrixLayoutSetAttribute(&layout, name, &value, sizeof value), "describing a batch");
    };
    check_blas(cublasLtMatrixLayoutInit(&layout, blas_type(dtype), matrix.rows, matrix.columns, matrix.lead),
               "describing a matrix");
    set_layout(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
    set_layout(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }

  void choose(const Problem& problem) {
    cublasLtMatmulPreferenceOpaque_t wishes;
    check_blas(cublasLtMatmulPreferenceInit(&wishes), "stating preferences");
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check_blas(cublasLtMatmulPreferenceSetAttribute(&wishes, name, &value, sizeof value),
                 "stating preferences");
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace);
    // Where k is split, the parts are added in f32 by a kernel of their own, in a fixed order.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.alignments[0]);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.alignments[1]);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.alignments[2]);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.alignments[2]);
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        library_, &operation_, &left_, &right_, &result_, &result_, &wishes, 1, &choice_, &found);
    if (!is_refusal(status)) check_blas(status, "choosing an algorithm");
    found_ = status == CUBLAS_STATUS_SUCCESS ? found : 0;
  }

  cublasLtHandle_t library_;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t left_{}, right_{}, result_{};
  cublasLtMatmulHeuristicResult_t choice_{};
  int found_ = -1;  // algorithms; −1 before the first run
};

/// The older interface takes every shape and alignment, but no bias.
void multiply_classically(cublasHandle_t library, const Matmul& p, const Scratch& scratch) {
  const auto [left, right, result] = column_major(p);
  if (std::max({left.lead, right.lead, result.lead}) > INT32_MAX)
    throw std::length_error("cuBLAS cannot multiply rows that lie 2^31 elements apart");
  // With a workspace of ours it allocates nothing, which a captured step could not replay.
  check_blas(cublasSetWorkspace(library, scratch(most_workspace), most_workspace), "taking a workspace");
  const float alpha = 1;
  const float beta = p.accumulate ? 1 : 0;
  const cudaDataType type = blas_type(p.dtype);
  const cublasStatus_t status =
      p.batch == 1 ? cublasGemmEx(library, blas_operation(left), blas_operation(right), p.n, p.m, p.k, &alpha,
                                  p.b.data, type, left.lead, p.a.data, type, right.lead, &beta, p.c.data,
                                  blas_type(p.result), result.lead, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT)
                   : cublasGemmStridedBatchedEx(
                         library, blas_operation(left), blas_operation(right), p.n, p.m, p.k, &alpha,
                         p.b.data, type, left.lead, left.batch_stride, p.a.data, type, right.lead,
                         right.batch_stride, &beta, p.c.data, blas_type(p.result), result.lead,
                         result.batch_stride, p.batch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  check_blas(status, "multiplying");
}

AnyRows stored_rows(const Matrices& matrices, DType dtype) {
  return {{matrices.data, matrices.batch_stride, 0, matrices.lead}, 1, dtype};
}

/// The bias, repeated for each row of c.
AnyRows bias_rows(const Matmul& p) { return {{const_cast<void*>(p.bias)}, 1, p.result}; }

void copy_rows(CudaStream stream, const Copy& copy, Index batch, Index rows) {
  launch_rows(stream, &kernel_tag<Copy>, &copy, DType::f32,
              {batch, 1, rows, ceil_div(copy.width, part_width)});
}

}  // namespace

/// Each library starts when it is first needed.
struct Blas::State {
  CudaStream stream;
  cublasLtHandle_t library = nullptr;
  cublasHandle_t classic = nullptr;
  std::map<Problem, Plan> plans{};

  bool try_product(const Matmul& p, const Scratch& scratch) {
    if (library == nullptr) check_blas(cublasLtCreate(&library), "starting");
    const Problem problem(p);
    Plan& plan = plans.try_emplace(problem, library, problem).first->second;
    return plan.run(problem, p, {stream, scratch});
  }

  cublasHandle_t classic_library() {
    if (classic != nullptr) return classic;
    check_blas(cublasCreate(&classic), "starting");
    check_blas(cublasSetStream(classic, stream), "starting");
    check_blas(cublasSetMathMode(classic, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "starting");
    return classic;
  }

  void multiply(Matmul p, const Scratch& scratch) {
    if (p.bias != nullptr) {
      // Not every type and shape has the epilogue, and only the usual case is asked for it.
      const bool may_fuse = p.batch == 1 && p.n > 1 && reinterpret_cast<std::uintptr_t>(p.bias) % 16 == 0;
      if (may_fuse && try_product(p, scratch)) return;
      copy_rows(stream, {stored_rows(p.c, p.result), bias_rows(p), p.n}, p.batch, p.m);
      p.bias = nullptr;
      p.accumulate = true;
    }
    if (!try_product(p, scratch)) multiply_classically(classic_library(), p, scratch);
  }
};

std::size_t blas_version() { return cublasLtGetVersion(); }

Blas::Blas(CudaStream stream) : state_(new State{stream}) {}

Blas::~Blas() {
  if (state_->library != nullptr) cublasLtDestroy(state_->library);
  if (state_->classic != nullptr) cublasDestroy(state_->classic);
}

void Blas::multiply(const Matmul& product, const Scratch& scratch) {
  for (Index first = 0; first < product.batch; first += most_batch) {
    const auto skip = [&](Matrices& matrices, DType dtype) {
      matrices.data = static_cast<char*>(matrices.data) + first * matrices.batch_stride * size_of(dtype);
    };
    Matmul part = product;
    part.batch = lesser(most_batch, product.batch - first);
    skip(part.a, part.dtype);
    skip(part.b, part.dtype);
    skip(part.c, part.result);
    state_->multiply(part, scratch);
  }
}

}  // namespace tacet::kernels::cuda
