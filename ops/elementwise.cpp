#include "ops/elementwise.h"

#include "engine/map.h"
#include "ops/apply_function.h"
#include "ops/checks.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet {

using internal::apply_function;
using kernels::Op;

Tensor internal::apply_function(const char* op, Op function, const Operand& a, const Operand& b,
                                const Operand& c) {
  const Tensor* first = nullptr;
  Shape shape;
  bool any_f64 = false, all_bf16 = true;
  for (const Operand* operand : {&a, &b, &c}) {
    if (operand->is_constant) continue;
    const Tensor& x = operand->tensor;
    require(static_cast<bool>(x), "{}: a tensor was never given a value", op);
    if (first == nullptr) first = &x;
    require(x.device() == first->device(), "{}: one tensor is on {} and another on {}", op, first->device(),
            x.device());
    shape = internal::common_shape(op, shape, x.shape());
    any_f64 = any_f64 || x.dtype() == DType::f64;
    all_bf16 = all_bf16 && x.dtype() == DType::bf16;
  }
  if (first == nullptr) fail("{}: one operand must be a tensor", op);
  const DType dtype = any_f64 ? DType::f64 : all_bf16 ? DType::bf16 : DType::f32;
  internal::require_computable(op, dtype, first->device());
  const auto input = [&](const Operand& x) {
    return internal::MapInput{cast(detach(x.tensor), dtype), x.constant};
  };
  Tensor y = Tensor::empty(shape, dtype, first->device());
  internal::map_into(y, function, input(a), input(b), input(c));
  return y;
}

namespace {

using In = const Tensor&;

/// `slope(x, y, dy)` is the gradient of x.
template <class Slope>
Tensor unary(const char* op, Op function, const Tensor& x, Slope slope) {
  const Tensor y = apply_function(op, function, x);
  return record(y, {x}, [x, y, slope](const Tensor& dy) { return Gradients{slope(x, y, dy)}; });
}

/// Each slope gives an operand's gradient in the result's shape; what was broadcast is then summed.
template <class SlopeA, class SlopeB>
Tensor record_binary(const Tensor& y, const Operand& a, const Operand& b, SlopeA slope_a, SlopeB slope_b) {
  const auto summed = [](const Tensor& x, auto slope) {
    return [wanted = is_tracked(x), shape = x.shape(), slope](const Tensor& dy) {
      return wanted ? sum_to(slope(dy), shape) : Tensor();
    };
  };
  return record(y, {a.tensor, b.tensor},
                [da = summed(a.tensor, slope_a), db = summed(b.tensor, slope_b)](const Tensor& dy) {
                  return Gradients{da(dy), db(dy)};
                });
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) {
  const auto same = [](const Tensor& dy) { return dy; };
  return record_binary(apply_function("add", Op::add, a, b), a, b, same, same);
}

Tensor operator-(const Operand& a, const Operand& b) {
  return record_binary(
      apply_function("subtract", Op::subtract, a, b), a, b, [](const Tensor& dy) { return dy; },
      [](const Tensor& dy) { return -dy; });
}

Tensor operator*(const Operand& a, const Operand& b) {
  return record_binary(
      apply_function("multiply", Op::multiply, a, b), a, b, [b](const Tensor& dy) { return dy * b; },
      [a](const Tensor& dy) { return dy * a; });
}

Tensor operator/(const Operand& a, const Operand& b) {
  const Tensor y = apply_function("divide", Op::divide, a, b);
  return record_binary(
      y, a, b, [b](const Tensor& dy) { return dy / b; }, [b, y](const Tensor& dy) { return -dy * y / b; });
}

Tensor maximum(const Operand& a, const Operand& b) {
  return record_binary(
      apply_function("maximum", Op::maximum, b, a), a, b,  // in this order a NaN in `a` is kept
      [a, b](const Tensor& dy) { return where(a > b, dy, 0); },
      [a, b](const Tensor& dy) { return where(a > b, 0, dy); });
}

Tensor where(const Tensor& test, const Operand& yes, const Operand& no) {
  return record_binary(
      apply_function("where", Op::where, test, yes, no), yes, no,
      [test](const Tensor& dy) { return where(test, dy, 0); },
      [test](const Tensor& dy) { return where(test, 0, dy); });
}

Tensor operator>(const Operand& a, const Operand& b) { return apply_function("compare", Op::greater, a, b); }
Tensor operator<(const Operand& a, const Operand& b) { return b > a; }
Tensor equal(const Operand& a, const Operand& b) { return apply_function("equal", Op::equal, a, b); }
Tensor round(const Tensor& x) { return apply_function("round", Op::round, x); }

Tensor operator-(const Tensor& x) { return -1 * x; }
Tensor square(const Tensor& x) { return x * x; }
Tensor relu(const Tensor& x) { return maximum(x, 0); }

Tensor pow(const Tensor& x, const Operand& exponent) {
  const double n = exponent.constant;
  if (exponent.is_constant && n >= 1 && n <= 16 && n == std::floor(n)) {  // multiplying is far faster
    if (n == 1) return x;
    const Tensor even = square(pow(x, std::floor(n / 2)));
    return std::fmod(n, 2) == 0 ? even : even * x;
  }
  const Tensor y = apply_function("pow", Op::power, x, exponent);
  const Tensor e = exponent.is_constant ? Tensor::full({}, n, wide(y.dtype()), y.device()) : exponent.tensor;
  // x**0 sends no gradient to x, and 0**e none to e.
  return record_binary(
      y, x, exponent, [x, e](In dy) { return where(e, dy * e * pow(x, e - 1), 0); },
      [x, y](In dy) { return where(x, dy * y * log(abs(x)), 0); });
}

// clang-format off
Tensor abs(In x)      { return unary("abs", Op::abs, x, [](In u, In, In dy) { return dy * apply_function("abs", Op::sign, u); }); }
Tensor sqrt(In x)     { return unary("sqrt", Op::sqrt, x, [](In, In y, In dy) { return dy / (2 * y); }); }
Tensor exp(In x)      { return unary("exp", Op::exp, x, [](In, In y, In dy) { return dy * y; }); }
Tensor expm1(In x)    { return unary("expm1", Op::expm1, x, [](In u, In, In dy) { return dy * exp(u); }); }
Tensor log(In x)      { return unary("log", Op::log, x, [](In u, In, In dy) { return dy / u; }); }
Tensor log1p(In x)    { return unary("log1p", Op::log1p, x, [](In u, In, In dy) { return dy / (1 + u); }); }
Tensor sin(In x)      { return unary("sin", Op::sin, x, [](In u, In, In dy) { return dy * cos(u); }); }
Tensor cos(In x)      { return unary("cos", Op::cos, x, [](In u, In, In dy) { return -dy * sin(u); }); }
Tensor tanh(In x)     { return unary("tanh", Op::tanh, x, [](In, In y, In dy) { return dy * (1 - y * y); }); }
Tensor sigmoid(In x)  { return unary("sigmoid", Op::sigmoid, x, [](In, In y, In dy) { return dy * y * (1 - y); }); }
Tensor softplus(In x) { return unary("softplus", Op::softplus, x, [](In u, In, In dy) { return dy * sigmoid(u); }); }
// clang-format on

Tensor squared_relu(const Tensor& x) {
  return unary("squared_relu", Op::relu2, x,
               [](In u, In, In dy) { return apply_function("squared_relu", Op::relu2_backward, u, dy); });
}

Tensor gelu(const Tensor& x) {
  return unary("gelu", Op::gelu, x,
               [](In u, In, In dy) { return apply_function("gelu", Op::gelu_backward, u, dy); });
}

Tensor gelu_tanh(const Tensor& x) {
  return unary("gelu_tanh", Op::gelu_tanh, x,
               [](In u, In, In dy) { return apply_function("gelu_tanh", Op::gelu_tanh_backward, u, dy); });
}

}  // namespace tacet
