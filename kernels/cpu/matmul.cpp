#include "kernels/cpu/matmul.h"

#include <cblas.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <stdexcept>

#include "kernels/cpu/blas_memory.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/targets.h"
#include "kernels/cpu/threads.h"

namespace tacet::kernels {
namespace {

constexpr Index grain = 16;  // of a block's sides

struct BlockSize {
  Index m, n;
};

BlockSize cut_into(const Matmul& p, Index down, Index across) {
  return {round_up(ceil_div(p.m, down), grain), round_up(ceil_div(p.n, across), grain)};
}

/// A block reads its rows of a and its columns of b, so a squarish one reads least. Rows count double, since
/// the kernels on either side of a product are cut by rows, and leave them in their core's cache.
BlockSize cheapest_cut(const Matmul& p, Index blocks) {
  const auto cost = [](BlockSize size) { return 2 * size.m + size.n; };
  BlockSize best = cut_into(p, blocks, 1);
  for (Index across = 2; across <= blocks; ++across) {
    const BlockSize size = cut_into(p, blocks / across, across);
    if (blocks % across == 0 && cost(size) < cost(best)) best = size;
  }
  return best;
}

/// The part of product number `item` that gives m × n elements of c, from (row, column) on.
Matmul block_of(Matmul p, Index item, Index row, Index column, Index m, Index n) {
  const Index size = size_of(p.dtype);
  const auto advance = [&](Matrices& x, Index element_size, Index down, Index across) {
    const Index within = x.transposed ? across * x.lead + down : down * x.lead + across;
    x.data = static_cast<char*>(x.data) + (item * x.batch_stride + within) * element_size;
  };
  advance(p.a, size, row, 0);
  advance(p.b, p.widens_b ? size_of(DType::bf16) : size, 0, column);
  advance(p.c, size_of(p.result), row, column);
  if (p.bias != nullptr) p.bias = static_cast<const char*>(p.bias) + column * size_of(p.result);
  p.batch = 1;
  p.m = m;
  p.n = n;
  return p;
}

template <class Real>
void call_blas(const Matmul& p, auto gemm) {
  const auto *a = static_cast<const Real*>(p.a.data), *b = static_cast<const Real*>(p.b.data);
  auto* c = static_cast<Real*>(p.c.data);
  for (Index i = 0; p.bias != nullptr && i < p.m; ++i)
    std::copy_n(static_cast<const Real*>(p.bias), p.n, c + i * p.c.lead);
  const Real keep = p.accumulate || p.bias != nullptr ? 1 : 0;
  const auto narrow = [](Index size) { return static_cast<blasint>(size); };
  const auto layout = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
  gemm(CblasRowMajor, layout(p.a.transposed), layout(p.b.transposed), narrow(p.m), narrow(p.n), narrow(p.k),
       1, a, narrow(p.a.lead), b, narrow(p.b.lead), keep, c, narrow(p.c.lead));
}

/// Our loop is the faster while the smallest of the three matrices, usually the weight, is small. With
/// AVX-512 it is level beyond that too, and OpenBLAS runs at half the speed on a processor newer than itself.
bool suits_own_loop(const Matmul& p) {
  if (p.dtype != DType::f32) return p.dtype == DType::bf16 && has_fast_bf16_pairs();
  const bool has_avx512 = cpu_target(p.dtype).lanes == 16;
  const Index smallest = std::min({p.m * p.n, p.m * p.k, p.n * p.k});
  return has_avx512 || smallest <= Index{1} << 18;
}

bool blas_has_own_threads() {
  return openblas_get_parallel() == OPENBLAS_THREAD && openblas_get_num_threads() > 1;
}

}  // namespace

void claim_blas() {
  if (blas_has_own_threads()) openblas_set_num_threads(1);
}

void cpu_matmul(ThreadPool& pool, const Matmul& p, const Scratch& scratch) {
  const bool own_loop = suits_own_loop(p);
  const bool by_blas = !own_loop && p.dtype != DType::bf16;
  const bool by_halves = own_loop && p.is_symmetric && p.dtype == DType::f32;
  const Index work = p.batch * (p.m * p.n * p.k / 32 + p.k * (p.m + p.n) / 4);
  const Index most_pieces = p.batch * ceil_div(p.m, grain) * ceil_div(p.n, grain);
  const bool leaves_threads_to_blas = by_blas && blas_has_own_threads();  // they would fight ours
  const int workers = leaves_threads_to_blas ? 1 : pool.threads_for(work, most_pieces);
  const Index blocks = ceil_div(workers, p.batch);
  const BlockSize size = by_halves ? cut_into(p, blocks, 1) : cheapest_cut(p, blocks);
  const Index down = ceil_div(p.m, size.m);
  const Index across = ceil_div(p.n, size.n);

  if (by_blas && !has_room_for_blas(workers)) throw std::bad_alloc();
  const bool has_partial_sums = p.result == DType::bf16 && p.k > deepest_bf16_block;
  const Index room = multiply_scratch + (has_partial_sums ? size.m * size.n : 0);
  auto* memory = own_loop ? static_cast<float*>(scratch(workers * room * sizeof(float))) : nullptr;
  std::atomic<bool> has_failed = false;
  pool.share_out(p.batch * down * across, workers, [&](Index piece, int worker) {
    const Index row = piece / across % down * size.m;
    const Index column = piece % across * size.n;
    const Index m = std::min(size.m, p.m - row);
    const Index n = by_halves ? row + m : std::min(size.n, p.n - column);
    const Matmul block = block_of(p, piece / (down * across), row, column, m, n);
    if (own_loop) return cpu_target(p.dtype).multiply(block, memory + worker * room);
    if (p.dtype == DType::f64) return call_blas<double>(block, cblas_dgemm);
    if (p.dtype == DType::f32) return call_blas<float>(block, cblas_sgemm);
    if (!multiply_by_onednn(block)) has_failed = true;
  });
  if (has_failed)
    throw std::runtime_error("oneDNN failed to multiply bf16; TACET_CPU=avx512 does without it");
}

}  // namespace tacet::kernels
