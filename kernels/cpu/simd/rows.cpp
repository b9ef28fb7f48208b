// Row kernels on the CPU: a team is the lanes of one vector.
#include <cstdlib>

#include "kernels/cpu/simd/entries.h"
#include "kernels/cpu/simd/lanes.h"
#include "kernels/math/row_kernels.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

namespace here = TACET_TARGET;

/// `count` columns from `first`. In a row's main loop the count is the constant `lanes`.
struct Columns {
  Index first, count;

  N load(const auto* row) const {
    return count == lanes ? here::load(row + first) : gather(row + first, 1, count);
  }
  N load(const auto* row, Index step) const {
    if (step == 0) return static_cast<Real>(*row);
    return step == 1 ? load(row) : gather(row + first * step, step, count);
  }
  N load_partner(const auto* row) const {
    if (lanes == 1) return static_cast<Real>(row[first ^ 1]);
    Real own[lanes], swapped[lanes];
    here::store(own, load(row));
#pragma GCC unroll 16
    for (Index lane = 0; lane < lanes; ++lane) swapped[lane] = own[(lane ^ 1) % lanes];
    return here::load(swapped);
  }
  void store(auto* row, N x) const {
    if (count == lanes) {
      here::store(row + first, x);
    } else {
      scatter(row + first, 1, count, x);
    }
  }
  void expect(const auto* row) const { __builtin_prefetch(row + first); }
  N index() const { return N(static_cast<Real>(first)) + lane_numbers<Real>(); }
  Bits bits() const { return Bits(static_cast<std::uint32_t>(first)) + lane_numbers<std::uint32_t>(); }

  /// x in the lanes that hold a column, and `other` beyond the row's end.
  N inside(N x, N other) const {
    return count == lanes ? x : select(lane_numbers<Real>() < N(static_cast<Real>(count)), x, other);
  }
};

template <class Data>
struct Team : RowAccess<Data> {
  using N = here::N;
  static constexpr bool copies_by_columns = false;  // the compiler vectorises a plain loop, for every type
  static constexpr int rows_at_once = 8;

  static void each(Index width, auto visit) {
    Index first = 0;
    for (; first + lanes <= width; first += lanes) visit(Columns{first, lanes});
    if (first < width) visit(Columns{first, width % lanes});
  }
  static Real sum(Index width, auto term) {
    N total = 0;
    each(width, [&](Columns c) { total += c.inside(term(c), 0); });
    return lane_sum(total);
  }
  static Real maximum(Index width, auto term) {
    N top = -HUGE_VAL;
    each(width, [&](Columns c) { top = max(top, c.inside(term(c), -HUGE_VAL)); });
    Real values[lanes];
    store(values, top);
    for (const Real value : values) values[0] = value > values[0] ? value : values[0];
    return values[0];
  }
  static void each_index(Index width, auto visit) {
    for (Index column = 0; column < width; ++column) visit(column);
  }
  static bool leads() { return true; }
  static void sync() {}
};

template <class Data, class Kernel>
[[gnu::flatten, gnu::noinline]] void run_points(const void* arguments, const Grid& grid, Index begin,
                                                Index end) {
  const Kernel kernel = *static_cast<const Kernel*>(arguments);  // a copy, which no store can alias
  for (At at = grid.at(begin); at.flat < end; ++at.flat) {
    kernel(Team<Data>{}, at);
    if (++at.part < grid.parts) continue;
    at.part = 0;
    if (++at.t == grid.t) {
      at = grid.at(at.flat + 1);
      --at.flat;
    }
  }
}

template <class Data, class... Kernels>
bool run_listed(List<Kernels...>, const void* tag, const void* kernel, const Grid& grid, Index begin,
                Index end) {
  return ((tag == &kernel_tag<Kernels> && (run_points<Data, Kernels>(kernel, grid, begin, end), true)) ||
          ...);
}

void run_rows(const void* tag, const void* kernel, DType dtype, const Grid& grid, Index begin, Index end) {
  if (dtype == DType::bf16) {
#ifndef TACET_F64
    if (run_listed<Bf16>(RowKernels{}, tag, kernel, grid, begin, end)) return;
#endif
  } else {
    if (run_listed<Real>(RowKernels{}, tag, kernel, grid, begin, end)) return;
    if (run_listed<Real>(WideRowKernels{}, tag, kernel, grid, begin, end)) return;
  }
  std::abort();  // it is missing from the table
}

}  // namespace

#define TACET_QUOTE(name) #name
#define TACET_NAME(name) TACET_QUOTE(name)
const CpuTarget target{TACET_NAME(TACET_TARGET), lanes,  query_tile,      run_rows,      multiply,
                       attention_scratch,        attend, attend_backward, delta_forward, delta_backward};

}  // namespace tacet::kernels::TACET_TARGET
