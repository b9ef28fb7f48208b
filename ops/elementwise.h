// Elementwise functions. Shapes broadcast as in NumPy, and mixed types meet at the more precise one.
#pragma once

#include "engine/tape.h"

namespace tacet {

/// A tensor or a plain number, so that `2 * x + y` reads as written.
struct Operand {
  Operand(Tensor value) : tensor(std::move(value)), is_constant(false) {}
  /// Whatever stands for a tensor, such as a Parameter.
  template <class Handle, class = std::enable_if_t<std::is_convertible_v<const Handle&, const Tensor&>>>
  Operand(const Handle& handle) : tensor(static_cast<const Tensor&>(handle)), is_constant(false) {}
  Operand(double value) : constant(value) {}

  Tensor tensor;
  double constant = 0;
  bool is_constant = true;
};

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);
/// On a tie the gradient goes to `b`.
Tensor maximum(const Operand& a, const Operand& b);
/// `yes` where `test` is not zero.
Tensor where(const Tensor& test, const Operand& yes, const Operand& no);

/// Comparisons give 1 or 0 in their operands' float type, and have no gradient. Nor has `round`.
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor equal(const Operand& a, const Operand& b);
Tensor round(const Tensor& x);

Tensor abs(const Tensor& x);
Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor pow(const Tensor& x, const Operand& exponent);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor squared_relu(const Tensor& x);
/// x·Φ(x), and GPT-2's approximation of it.
Tensor gelu(const Tensor& x);
Tensor gelu_tanh(const Tensor& x);

}  // namespace tacet
