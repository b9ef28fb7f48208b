// The one kernel that applies any elementwise function to whole tensors.
#pragma once

#include "kernels/math/functions.h"
#include "kernels/math/gelu.h"
#include "kernels/math/rows.h"

namespace tacet::kernels {

/// Rows whose columns lie `step` apart, or else one constant.
struct Operand {
  Rows rows;
  Index step = 0;
  double constant = 0;
};

/// As `with_function`, for the operations that a formula's kernel never meets.
template <class N, class Use>
TACET_INLINE void with_tensor_function(Op op, Use use) {
  using Gate = GeluGate<N>;
  // clang-format off
  switch (op) {
    case Op::power:              return use([](N x, N y) { return pow(x, y); });
    case Op::round:              return use([](N x) { return round(x); });
    case Op::gelu:               return use([](N x) { return x * Gate::exact(x).value; });
    case Op::gelu_backward:      return use([](N x, N dy) { return dy * Gate::exact(x).derivative(x); });
    case Op::gelu_tanh:          return use([](N x) { return x * Gate::approximate(x).value; });
    case Op::gelu_tanh_backward: return use([](N x, N dy) { return dy * Gate::approximate(x).derivative(x); });
    case Op::relu2:              return use([](N x) { return select(x < 0, N(0), x * x); });
    case Op::relu2_backward:     return use([](N x, N dy) { return select(x < 0, N(0), 2 * x * dy); });
    default:                     return with_function<N>(op, use);
  }
  // clang-format on
}

/// out = function(x, y, z)
struct Map {
  Op function;
  Operand x, y, z;
  Rows out;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using N = typename Team::N;
    const Index first = at.part * part_width, count = lesser(part_width, width - first);
    const auto reader = [&](const Operand& in) {
      const auto* row = in.rows ? team.row(in.rows, at) + first * in.step : nullptr;
      return [row, step = in.step, constant = N(in.constant)](auto c) {
        return row ? c.load(row, step) : constant;
      };
    };
    const auto a = reader(x), b = reader(y), other = reader(z);
    auto* result = team.row(out, at) + first;
    with_tensor_function<N>(function, [&](auto f) {
      team.each(count, [&](auto c) {
        c.store(result, call_with(
                            f, [&] { return a(c); }, [&] { return b(c); }, [&] { return other(c); }));
      });
    });
  }
};

}  // namespace tacet::kernels
