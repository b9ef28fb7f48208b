// Elementwise formulas, and the one kernel that applies any of them.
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

enum class Formula {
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
  // of x, y and z
  where,
};

/// out = formula(x, y, z)
struct Map {
  Formula formula;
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
    switch (formula) {
      case Formula::exp:       return unary([](N u) { return exp(u); });
      case Formula::expm1:     return unary([](N u) { return expm1(u); });
      case Formula::log:       return unary([](N u) { return log(u); });
      case Formula::log1p:     return unary([](N u) { return select(abs(u) < N(0.5), log1p(u), log(1 + u)); });
      case Formula::sqrt:      return unary([](N u) { return sqrt(u); });
      case Formula::tanh:      return unary([](N u) { return tanh(u); });
      case Formula::sin:       return unary([](N u) { return sin(u); });
      case Formula::cos:       return unary([](N u) { return cos(u); });
      case Formula::abs:       return unary([](N u) { return abs(u); });
      case Formula::sign:      return unary([](N u) { return select(u > 0, N(1), select(u < 0, N(-1), N(0))); });
      case Formula::round:     return unary([](N u) { return round(u); });
      case Formula::sigmoid:   return unary([](N u) { return logistic(u); });
      case Formula::softplus:  return unary([](N u) { return select(u < 0, N(0), u) + log1p(exp(-abs(u))); });
      case Formula::gelu:      return unary([](N u) { return u * Gate::exact(u).value; });
      case Formula::gelu_tanh: return unary([](N u) { return u * Gate::approximate(u).value; });
      case Formula::add:       return binary([](N u, N v) { return u + v; });
      case Formula::subtract:  return binary([](N u, N v) { return u - v; });
      case Formula::multiply:  return binary([](N u, N v) { return u * v; });
      case Formula::divide:    return binary([](N u, N v) { return u / v; });
      case Formula::maximum:   return binary([](N u, N v) { return select(u < v, v, u); });  // keeps u's NaN
      case Formula::power:     return binary([](N u, N v) { return pow(u, v); });
      case Formula::greater:   return binary([](N u, N v) { return select(u > v, N(1), N(0)); });
      case Formula::equal:     return binary([](N u, N v) { return select(u == v, N(1), N(0)); });
      case Formula::gelu_backward:      return binary([](N u, N dy) { return dy * Gate::exact(u).derivative(u); });
      case Formula::gelu_tanh_backward: return binary([](N u, N dy) { return dy * Gate::approximate(u).derivative(u); });
      case Formula::where:     return apply([&](auto c) { return select(a(c) == 0, other(c), b(c)); });
    }
    // clang-format on
  }
};

}  // namespace tacet::kernels
