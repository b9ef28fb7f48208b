// Elementwise functions, and the one kernel that applies any of them.
#pragma once

#include "kernels/math/gelu.h"
#include "kernels/math/rows.h"

namespace tacet::kernels {

/// Rows whose columns lie `step` apart, or else one constant.
struct Operand {
  Rows rows;
  Index step = 0;
  double constant = 0;
};

enum class Elementwise {
  // of x
  exp,
  expm1,
  log,
  log1p,
  sqrt,
  tanh,
  sin,
  cos,
  abs,
  sign,
  round,
  sigmoid,
  softplus,
  gelu,
  gelu_tanh,
  relu2,
  // of x and y
  add,
  subtract,
  multiply,
  divide,
  maximum,
  power,
  greater,
  equal,
  gelu_backward,
  gelu_tanh_backward,
  relu2_backward,
  // of x, y and z
  where,
};

/// out = function(x, y, z)
struct Map {
  Elementwise function;
  Operand x, y, z;
  Rows out;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using N = typename Team::N;
    using Gate = GeluGate<N>;
    const Index first = at.part * part_width, count = lesser(part_width, width - first);
    const auto reader = [&](const Operand& in) {
      const auto* row = in.rows ? team.row(in.rows, at) + first * in.step : nullptr;
      return [row, step = in.step, constant = N(in.constant)](auto c) {
        return row ? c.load(row, step) : constant;
      };
    };
    const auto a = reader(x), b = reader(y), other = reader(z);
    auto* result = team.row(out, at) + first;
    const auto apply = [&](auto f) { team.each(count, [&](auto c) { c.store(result, f(c)); }); };
    const auto unary = [&](auto f) { apply([&](auto c) { return f(a(c)); }); };
    const auto binary = [&](auto f) { apply([&](auto c) { return f(a(c), b(c)); }); };

    // clang-format off
    switch (function) {
      case Elementwise::exp:       return unary([](N u) { return exp_or_nan(u); });
      case Elementwise::expm1:     return unary([](N u) { return expm1(u); });
      case Elementwise::log:       return unary([](N u) { return log(u); });
      case Elementwise::log1p:     return unary([](N u) { return select(abs(u) < N(0.5), log1p(u), log(1 + u)); });
      case Elementwise::sqrt:      return unary([](N u) { return sqrt(u); });
      case Elementwise::tanh:      return unary([](N u) { return tanh(u); });
      case Elementwise::sin:       return unary([](N u) { return sin(u); });
      case Elementwise::cos:       return unary([](N u) { return cos(u); });
      case Elementwise::abs:       return unary([](N u) { return abs(u); });
      case Elementwise::sign:      return unary([](N u) { return select(u > 0, N(1), select(u < 0, N(-1), N(0))); });
      case Elementwise::round:     return unary([](N u) { return round(u); });
      case Elementwise::sigmoid:   return unary([](N u) { return reciprocal(1 + exp_or_nan(-u)); });
      case Elementwise::softplus:  return unary([](N u) { return select(u < 0, N(0), u) + log1p(exp(-abs(u))); });
      case Elementwise::gelu:      return unary([](N u) { return u * Gate::exact(u).value; });
      case Elementwise::gelu_tanh: return unary([](N u) { return u * Gate::approximate(u).value; });
      case Elementwise::relu2:     return unary([](N u) { return select(u < 0, N(0), u * u); });
      case Elementwise::add:       return binary([](N u, N v) { return u + v; });
      case Elementwise::subtract:  return binary([](N u, N v) { return u - v; });
      case Elementwise::multiply:  return binary([](N u, N v) { return u * v; });
      case Elementwise::divide:    return binary([](N u, N v) { return u / v; });
      case Elementwise::maximum:   return binary([](N u, N v) { return select(u < v, v, u); });  // keeps u's NaN
      case Elementwise::power:     return binary([](N u, N v) { return pow(u, v); });
      case Elementwise::greater:   return binary([](N u, N v) { return select(u > v, N(1), N(0)); });
      case Elementwise::equal:     return binary([](N u, N v) { return select(u == v, N(1), N(0)); });
      case Elementwise::gelu_backward:      return binary([](N u, N dy) { return dy * Gate::exact(u).derivative(u); });
      case Elementwise::gelu_tanh_backward: return binary([](N u, N dy) { return dy * Gate::approximate(u).derivative(u); });
      case Elementwise::relu2_backward:     return binary([](N u, N dy) { return select(u < 0, N(0), 2 * u * dy); });
      case Elementwise::where:     return apply([&](auto c) { return select(a(c) == 0, other(c), b(c)); });
    }
    // clang-format on
  }
};

}  // namespace tacet::kernels
