// Launches any row kernel of the table, with one team for each point of its grid.
#pragma once

#include <stdexcept>

#include "kernels/cuda/entries.h"
#include "kernels/cuda/rows/team.h"
#include "kernels/math/row_kernels.h"

namespace tacet::kernels::TACET_GPU {

/// Divides numbers below 2³¹ by a multiplication and a shift. A GPU has no integer division, and its
/// 64-bit stand-in would cost more than a short row does.
struct Divisor {
  unsigned value, shift = 0, multiplier;

  explicit Divisor(Index by) : value(static_cast<unsigned>(lesser(by, Index{1} << 31))) {
    while ((Index{1} << shift) < value) ++shift;
    multiplier = static_cast<unsigned>((((Index{1} << shift) - value) << 32) / value + 1);
  }
  /// Leaves the quotient in x, and returns the remainder.
  TACET_DEVICE unsigned take_from(unsigned& x) const {
    const unsigned whole = x;
    x = (multiply_high(whole, multiplier) + whole) >> shift;
    return whole - x * value;
  }
};

template <class Kernel, class T>
struct RowLaunch {
  static constexpr int threads = 128, resident_blocks = 6;
  Kernel kernel;
  Grid grid;
  Index points;
  Divisor parts, t, h;
  int team_shift;  // a team has 2^team_shift lanes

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
template <class Kernel>
int team_shift_for(const Kernel& kernel) {
  int shift = 5;
  if constexpr (requires { kernel.width; }) {
    while (shift > 0 && (pack_size << (shift - 1)) >= kernel.width) --shift;
  }
  return shift;
}

template <class T, class Kernel>
bool launch_if_tagged(const void* tag, const void* arguments, const Grid& grid) {
  if (tag != &kernel_tag<Kernel>) return false;
  if (grid.size() == 0) return true;
  const Kernel& kernel = *static_cast<const Kernel*>(arguments);
  const int shift = team_shift_for(kernel);
  using Launch = RowLaunch<Kernel, T>;
  launch(Launch{kernel, grid, grid.size(), Divisor(grid.parts), Divisor(grid.t), Divisor(grid.h), shift},
         ceil_div(grid.size() << shift, Launch::threads));
  return true;
}

template <class T, class... Kernels>
bool launch_listed(List<Kernels...>, const void* tag, const void* kernel, const Grid& grid) {
  return (launch_if_tagged<T, Kernels>(tag, kernel, grid) || ...);
}

template <class T>
void launch_rows_of(const void* tag, const void* kernel, const Grid& grid) {
  if (!launch_listed<T>(RowKernels{}, tag, kernel, grid))
    throw std::logic_error("a row kernel is missing from kernels/math/row_kernels.h");
}

}  // namespace tacet::kernels::TACET_GPU
