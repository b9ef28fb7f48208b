#include "kernels/cpu/matmul.h"

#include <cblas.h>

#include <algorithm>

#include "kernels/cpu/threads.h"

namespace tacet::kernels {
namespace {

template <class Real>
Real* element(const Matrices& matrices, Index item, Index row, Index column) {
  const Index within = matrices.transposed ? column * matrices.lead + row : row * matrices.lead + column;
  return static_cast<Real*>(matrices.data) + item * matrices.batch_stride + within;
}

CBLAS_TRANSPOSE layout(bool transposed) { return transposed ? CblasTrans : CblasNoTrans; }

/// The block of c that starts at (row, column) and has m × n elements.
template <class Real>
void multiply_block(const Matmul& p, Index item, Index row, Index column, Index m, Index n, auto gemm,
                    auto gemv) {
  const Real *a = element<Real>(p.a, item, row, 0), *b = element<Real>(p.b, item, 0, column);
  Real* c = element<Real>(p.c, item, row, column);
  if (p.bias != nullptr) {
    for (Index i = 0; i < m; ++i) std::copy_n(static_cast<const Real*>(p.bias) + column, n, c + i * p.c.lead);
  }
  const Real keep = p.accumulate || p.bias != nullptr ? 1 : 0;
  const auto narrow = [](Index size) { return static_cast<blasint>(size); };
  if (m > 1) {
    gemm(CblasRowMajor, layout(p.a.transposed), layout(p.b.transposed), narrow(m), narrow(n), narrow(p.k), 1,
         a, narrow(p.a.lead), b, narrow(p.b.lead), keep, c, narrow(p.c.lead));
    return;
  }
  // One row, as in decoding: gemm would first copy all of b. Some releases of gemv multiply old NaNs by 0.
  if (keep == 0) std::fill_n(c, n, 0);
  gemv(CblasRowMajor, layout(!p.b.transposed), narrow(p.b.transposed ? n : p.k),
       narrow(p.b.transposed ? p.k : n), 1, b, narrow(p.b.lead), a, narrow(p.a.transposed ? p.a.lead : 1), 1,
       c, 1);
}

}  // namespace

void cpu_matmul(const Matmul& p) {
  [[maybe_unused]] static const bool single_threaded = [] {
    if (openblas_get_parallel() == OPENBLAS_THREAD)
      openblas_set_num_threads(1);  // its threads would fight ours
    return true;
  }();
  // Cut c along its longer side, so that what every thread must copy whole is the smaller factor.
  const bool by_rows = p.m >= p.n;
  const Index side = by_rows ? p.m : p.n, grain = 16;
  const Index work = p.batch * (p.m * p.n * p.k / 32 + p.k * (p.m + p.n) / 4);
  const int workers = threads_for(work, p.batch * ceil_div(side, grain));
  const Index length = round_up(ceil_div(side, ceil_div(workers, p.batch)), grain),
              cuts = ceil_div(side, length);
  share_out(p.batch * cuts, workers, [&](Index piece, int) {
    const Index item = piece / cuts, first = piece % cuts * length, count = std::min(length, side - first);
    const Index row = by_rows ? first : 0, column = by_rows ? 0 : first;
    const Index m = by_rows ? count : p.m, n = by_rows ? p.n : count;
    if (p.dtype == DType::f64)
      return multiply_block<double>(p, item, row, column, m, n, cblas_dgemm, cblas_dgemv);
    multiply_block<float>(p, item, row, column, m, n, cblas_sgemm, cblas_sgemv);
  });
}

}  // namespace tacet::kernels
