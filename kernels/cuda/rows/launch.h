// Launches any row kernel of the table, with one team for each point of its grid.
#pragma once

#include <bit>
#include <stdexcept>

#include "kernels/cuda/divisor.h"
#include "kernels/cuda/entries.h"
#include "kernels/cuda/rows/team.h"
#include "kernels/math/row_kernels.h"

namespace tacet::kernels::TACET_GPU {

template <class Kernel, class T>
struct RowLaunch {
  static constexpr int threads = row_block_threads;
  /// 80 registers are plenty, except for the kernels with very many arguments, such as a call of attention.
  static constexpr int resident_blocks = sizeof(Kernel) > sizeof(Attention) ? 1 : 3;
  Kernel kernel;
  Grid grid;
  Index points;
  Divisor parts, t, h;
  int team_shift;  // a team has 2^team_shift members

  TACET_DEVICE void operator()() const {
    const Index flat = (Index{block_index()} * threads + thread_index()) >> team_shift;
    if (flat < points) kernel(Team<T>{{}, 1 << team_shift}, at(flat));
  }
  TACET_DEVICE At at(Index flat) const {
    if (flat >> 31 != 0) return grid.at(flat);
    auto rest = static_cast<unsigned>(flat);
    const unsigned part = parts.take_from(rest), time = t.take_from(rest), head = h.take_from(rest);
    return {rest, head, time, part, flat};
  }
};

/// A kernel with a narrow `width` gets small teams, so that a warp works on several rows at once.
/// Long rows, such as logits, come too few at a time to fill a card with one warp each.
template <class Kernel>
int team_size_for(const Kernel& kernel, const Grid& grid) {
  int size = warp_lanes;
  if constexpr (requires { kernel.width; }) {
    if (grid.parts == 1 && kernel.width >= 2 * pack_size * row_block_threads) return row_block_threads;
    while (size > 1 && size / 2 * pack_size >= kernel.width) size /= 2;
  }
  return size;
}

template <class T, class Kernel>
bool launch_if_tagged(CudaStream stream, const void* tag, const void* arguments, const Grid& grid) {
  if (tag != &kernel_tag<Kernel>) return false;
  if (grid.size() == 0) return true;
  const Kernel& kernel = *static_cast<const Kernel*>(arguments);
  const int shift = std::countr_zero(static_cast<unsigned>(team_size_for(kernel, grid)));
  using Launch = RowLaunch<Kernel, T>;
  launch<row_shared_bytes>(
      stream, Launch{kernel, grid, grid.size(), Divisor(grid.parts), Divisor(grid.t), Divisor(grid.h), shift},
      ceil_div(grid.size() << shift, Launch::threads));
  return true;
}

template <class T, class... Kernels>
bool launch_listed(List<Kernels...>, CudaStream stream, const void* tag, const void* kernel,
                   const Grid& grid) {
  return (launch_if_tagged<T, Kernels>(stream, tag, kernel, grid) || ...);
}

template <class T>
void launch_rows_of(CudaStream stream, const void* tag, const void* kernel, const Grid& grid) {
  if (launch_listed<T>(RowKernels{}, stream, tag, kernel, grid)) return;
  if constexpr (std::is_same_v<T, Wide<T>>) {
    if (launch_listed<T>(WideRowKernels{}, stream, tag, kernel, grid)) return;
  }
  throw std::logic_error("a row kernel is missing from kernels/math/row_kernels.h");
}

}  // namespace tacet::kernels::TACET_GPU
