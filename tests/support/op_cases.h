// One table of cases for every op. It drives the checks of values, gradients, precisions and devices.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/tensor.h"

namespace tacet::testing {

struct OpCase {
  std::string name;
  std::vector<Shape> inputs;
  std::function<Tensor(const std::vector<Tensor>&)> run;
  Shape result;
  /// Element i of the result, from the inputs' elements, both in row-major order.
  std::function<double(const std::vector<std::vector<double>>&, Index i)> expected;
  double low = -2, high = 2;  // of the inputs
  bool has_gradient = true;
};

std::vector<OpCase> op_cases();

/// x, with a backward pass that is wrong by a factor: for showing that a check can fail.
Tensor with_gradient_times(double factor, const Tensor& x);

}  // namespace tacet::testing
