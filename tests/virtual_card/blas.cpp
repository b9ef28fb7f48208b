// The calls of cuBLASLt and cuBLAS that need a card. Those that only describe a product are NVIDIA's own.
// What is refused here is what the "cuBLAS Library" manual refuses.
#include <cblas.h>
#include <cublasLt.h>
#include <cublas_v2.h>

#include <cstring>

#include "kernels/math/bf16.h"
#include "tests/virtual_card/card.h"

using namespace tacet::virtual_card;
using tacet::Index;
using tacet::kernels::Bf16;

namespace {

/// A batch of column-major matrices on the card, as they are stored.
struct Matrices {
  const void* data;
  cudaDataType type;
  Index rows, columns, lead, batch_stride;
  bool transposed = false;

  Index element_bytes() const { return type == CUDA_R_16BF ? 2 : 4; }
  bool is_aligned(Index bytes) const {
    return (address_of(data) | lead * element_bytes() | batch_stride * element_bytes()) % bytes == 0;
  }
  std::byte* column(Index item, Index j, Access access) const {
    const Address first = address_of(data) + (item * batch_stride + j * lead) * element_bytes();
    return card().memory.touch(first, rows * element_bytes(), access);
  }

  std::vector<float> read(Index item) const {
    std::vector<float> dense(rows * columns);
    for (Index j = 0; j < columns; ++j) {
      const std::byte* from = column(item, j, Access::read);
      if (type == CUDA_R_16BF) std::copy_n(reinterpret_cast<const Bf16*>(from), rows, &dense[j * rows]);
      if (type == CUDA_R_32F) std::memcpy(&dense[j * rows], from, rows * sizeof(float));
    }
    return dense;
  }
  void write(Index item, const std::vector<float>& dense) const {
    for (Index j = 0; j < columns; ++j) {
      std::byte* to = column(item, j, Access::write);
      if (type == CUDA_R_32F) std::memcpy(to, &dense[j * rows], rows * sizeof(float));
      for (Index i = 0; type == CUDA_R_16BF && i < rows; ++i)
        reinterpret_cast<Bf16*>(to)[i] = Bf16(dense[i + j * rows]);
    }
  }
};

/// c = alpha·op(a)·op(b) + beta·c + bias, where the bias is a column of c's type.
struct Product {
  Matrices a, b, c;
  Index batch;
  float alpha = 1, beta = 0;
  const void* bias = nullptr;

  Index inner() const { return a.transposed ? a.rows : a.columns; }
  bool has_side_of_one() const { return std::min({c.rows, c.columns, inner()}) == 1; }

  cublasStatus_t check() const {
    for (const Matrices& m : {a, b, c}) {
      if (m.lead < m.rows) return refuse(CUBLAS_STATUS_INVALID_VALUE, "a matrix's columns overlap");
      if (!m.is_aligned(m.element_bytes())) return refuse(CUBLAS_STATUS_INVALID_VALUE, "a misaligned matrix");
    }
    if ((a.transposed ? a.columns : a.rows) != c.rows || (b.transposed ? b.rows : b.columns) != c.columns ||
        (b.transposed ? b.columns : b.rows) != inner())
      return refuse(CUBLAS_STATUS_INVALID_VALUE, "a product whose sides do not fit");
    if (a.type == CUDA_R_16BF && card().model.capability < 80)
      return refuse(CUBLAS_STATUS_ARCH_MISMATCH, "a product of bf16 on a card without it");
    const bool known_types = a.type == b.type && (a.type == CUDA_R_16BF || a.type == CUDA_R_32F) &&
                             (c.type == a.type || c.type == CUDA_R_32F);
    return known_types ? CUBLAS_STATUS_SUCCESS
                       : refuse(CUBLAS_STATUS_NOT_SUPPORTED, "a product of such types");
  }

  void compute(Index item) const {
    std::vector<float> sums = beta != 0 ? c.read(item) : std::vector<float>(c.rows * c.columns);
    const auto way = [](const Matrices& m) { return m.transposed ? CblasTrans : CblasNoTrans; };
    cblas_sgemm(CblasColMajor, way(a), way(b), c.rows, c.columns, inner(), alpha, a.read(item).data(), a.rows,
                b.read(item).data(), b.rows, beta, sums.data(), c.rows);
    if (bias != nullptr) {
      const std::vector<float> column = Matrices{bias, c.type, c.rows, 1, c.rows, 0}.read(0);
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += column[i % c.rows];
    }
    c.write(item, sums);
  }
};

cublasStatus_t submit(const std::string& name, Product product) {
  if (const cublasStatus_t status = product.check(); status != CUBLAS_STATUS_SUCCESS) return status;
  if (card().faults.spoils(name)) product.alpha *= 1.25F;
  const cudaError_t status = card().submit({name, [product] {
                                              for (Index item = 0; item < product.batch; ++item)
                                                product.compute(item);
                                              return 0;
                                            }});
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

/// Returns the error that is injected into `function`, or else what `body` returns.
template <class Body>
cublasStatus_t blas_call(const char* function, Body body) {
  const std::optional<int> injected = card().faults.error_of(function);
  return injected ? static_cast<cublasStatus_t>(*injected) : body();
}

/// A handle allocates memory, so it cannot be made during a capture.
template <class Handle>
cublasStatus_t create(const char* function, Handle* handle) {
  *handle = reinterpret_cast<Handle>(&card());
  return blas_call(function, [&] {
    if (!card().capture) return CUBLAS_STATUS_SUCCESS;
    return refuse(CUBLAS_STATUS_NOT_INITIALIZED, std::string(function) + " during a capture");
  });
}

template <class Value, class Object, class Name>
Value attribute(cublasStatus_t (*get)(Object, Name, void*, std::size_t, std::size_t*), Object object,
                Name name) {
  Value value{};
  std::size_t written = 0;
  if (get(object, name, &value, sizeof value, &written) != CUBLAS_STATUS_SUCCESS) std::abort();
  return value;
}

Matrices described(const void* data, cublasLtMatrixLayout_t layout, bool transposed) {
  const auto size = [&](cublasLtMatrixLayoutAttribute_t name) {
    return attribute<Index>(cublasLtMatrixLayoutGetAttribute, layout, name);
  };
  return {data,
          attribute<cudaDataType>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_TYPE),
          size(CUBLASLT_MATRIX_LAYOUT_ROWS),
          size(CUBLASLT_MATRIX_LAYOUT_COLS),
          size(CUBLASLT_MATRIX_LAYOUT_LD),
          size(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET),
          transposed};
}

Product described(cublasLtMatmulDesc_t operation, const std::array<const void*, 3>& data,
                  const std::array<cublasLtMatrixLayout_t, 3>& layouts) {
  const auto setting = [&](cublasLtMatmulDescAttributes_t name) {
    return attribute<std::int32_t>(cublasLtMatmulDescGetAttribute, operation, name);
  };
  Product product{described(data[0], layouts[0], setting(CUBLASLT_MATMUL_DESC_TRANSA) != CUBLAS_OP_N),
                  described(data[1], layouts[1], setting(CUBLASLT_MATMUL_DESC_TRANSB) != CUBLAS_OP_N),
                  described(data[2], layouts[2], false),
                  attribute<std::int32_t>(cublasLtMatrixLayoutGetAttribute, layouts[2],
                                          CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)};
  if (setting(CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_BIAS)
    product.bias =
        attribute<void*>(cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  return product;
}

/// An algorithm relies on the alignments that the heuristic was promised, and on its workspace.
constexpr std::array alignment_promises{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                                        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
constexpr std::size_t workspace_bytes = 4096;

bool is_workspace(const void* start, std::size_t bytes) {
  return bytes >= workspace_bytes && address_of(start) % 256 == 0 &&
         card().memory.holds(address_of(start), bytes);
}

bool handle_has_workspace = false;

}  // namespace

extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create("cublasLtCreate", handle); }

/// With the fault `cublasLtMatmulAlgoGetHeuristic=0` it succeeds, and offers nothing.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  *found = 0;
  return blas_call("cublasLtMatmulAlgoGetHeuristic", [&] {
    const Product product = described(operation, {}, {a, b, d});
    // The manual does not say so, but real releases have been seen to answer this.
    if (product.bias != nullptr && product.has_side_of_one()) return CUBLAS_STATUS_INVALID_VALUE;
    results[0] = {.workspaceSize = workspace_bytes};
    for (std::size_t i = 0; i < alignment_promises.size(); ++i) {
      results[0].algo.data[i] =
          attribute<std::uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference, alignment_promises[i]);
    }
    *found = 1;
    return product.check();
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, std::size_t bytes,
                              cudaStream_t) {
  return blas_call("cublasLtMatmul", [&] {
    Product product = described(operation, {a, b, d}, {a_layout, b_layout, d_layout});
    product.alpha = *static_cast<const float*>(alpha);
    product.beta = *static_cast<const float*>(beta);
    if (c != d) return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "a product out of place is not modelled");
    if (!is_workspace(workspace, bytes)) return refuse(CUBLAS_STATUS_INVALID_VALUE, "a product's workspace");
    const std::uint64_t* promised = algorithm->data;
    for (const Matrices& matrices : {product.a, product.b, product.c}) {
      if (!matrices.is_aligned(static_cast<Index>(*promised++)))
        return refuse(CUBLAS_STATUS_EXECUTION_FAILED, "a matrix is less aligned than the heuristic was told");
    }
    return submit("cublasLtMatmul", product);
  });
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) { return create("cublasCreate", handle); }
cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) {
  handle_has_workspace = false;  // it goes back to the library's own pool
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t, void* workspace, std::size_t bytes) {
  handle_has_workspace = is_workspace(workspace, bytes);
  return handle_has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t, cublasOperation_t a_way, cublasOperation_t b_way,
                                          int m, int n, int k, const void* alpha, const void* a,
                                          cudaDataType a_type, int a_lead, long long a_stride, const void* b,
                                          cudaDataType b_type, int b_lead, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int c_lead,
                                          long long c_stride, int batch, cublasComputeType_t compute,
                                          cublasGemmAlgo_t) {
  return blas_call("cublasGemmEx", [&] {
    if (compute != CUBLAS_COMPUTE_32F)
      return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "a product not summed in f32");
    if (card().capture && !handle_has_workspace)
      return refuse(CUBLAS_STATUS_EXECUTION_FAILED, "cuBLAS would allocate a workspace during a capture");
    const bool turn_a = a_way != CUBLAS_OP_N;
    const bool turn_b = b_way != CUBLAS_OP_N;
    return submit("cublasGemmEx", {{a, a_type, turn_a ? k : m, turn_a ? m : k, a_lead, a_stride, turn_a},
                                   {b, b_type, turn_b ? n : k, turn_b ? k : n, b_lead, b_stride, turn_b},
                                   {c, c_type, m, n, c_lead, c_stride},
                                   batch,
                                   *static_cast<const float*>(alpha),
                                   *static_cast<const float*>(beta)});
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_way, cublasOperation_t b_way, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int a_lead,
                            const void* b, cudaDataType b_type, int b_lead, const void* beta, void* c,
                            cudaDataType c_type, int c_lead, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_way, b_way, m, n, k, alpha, a, a_type, a_lead, 0, b, b_type,
                                    b_lead, 0, beta, c, c_type, c_lead, 0, 1, compute, algorithm);
}

}  // extern "C"
