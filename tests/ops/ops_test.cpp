// Every op of the table in tests/support/op_cases.cpp, and what a table cannot say.
#include <catch2/catch.hpp>

#include "engine/context.h"
#include "engine/error.h"
#include "engine/gradient_check.h"
#include "ops/check/trial.h"
#include "ops/closure.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/mlp.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/tokens.h"
#include "ops/view.h"
#include "tests/emulator/gpu.h"
#include "tests/support/op_cases.h"

namespace tacet::testing {
namespace {

using internal::relative_error;

/// Variables with the same values whatever their type: they are drawn in `drawn`, which is no wider.
std::vector<Tensor> op_variables(const OpCase& op, DType drawn, DType dtype, Device device = Device::cpu) {
  Random random = Random(0).fork(op.name);
  std::vector<Tensor> variables;
  for (const Shape& shape : op.inputs)
    variables.push_back(variable(random.uniform(shape, op.low, op.high, drawn).copy(dtype, device)));
  return variables;
}

/// The op's result and then its gradients.
std::vector<Tensor> op_results(const OpCase& op, const std::vector<Tensor>& variables) {
  std::vector<Tensor> results{op.run(variables)};
  if (!op.has_gradient) return results;
  const Tensor upstream = Random(1).normal(op.result, 1, DType::bf16);
  backward(results[0], upstream.copy(results[0].dtype(), results[0].device()));
  for (const Tensor& x : variables) results.push_back(gradient(x));
  return results;
}

void compare_ops_with_f64(DType dtype, Device device, double tolerance) {
  for (const OpCase& op : op_cases()) {
    const std::vector<Tensor> found = op_results(op, op_variables(op, dtype, dtype, device));
    const std::vector<Tensor> truth = op_results(op, op_variables(op, dtype, DType::f64));
    for (std::size_t i = 0; i < truth.size(); ++i) {
      INFO(op.name << (i == 0 ? "" : ", gradient " + std::to_string(i)));
      CHECK(relative_error(found[i], truth[i]) < tolerance);
    }
  }
}

Tensor normal_variable(const Shape& shape, std::uint64_t seed) {
  return variable(Random(seed).normal(shape, 1, DType::f64));
}

}  // namespace

TEST_CASE("every op gives its formula's values", "[ops]") {
  for (const OpCase& op : op_cases()) {
    INFO(op.name);
    const std::vector<Tensor> variables = op_variables(op, DType::f64, DType::f64);
    std::vector<std::vector<double>> values;
    values.reserve(variables.size());
    for (const Tensor& x : variables) values.push_back(x.values());
    std::vector<double> expected;
    for (Index i = 0; i < op.result.count(); ++i) expected.push_back(op.expected(values, i));
    const Tensor result = op.run(variables);
    CHECK(relative_error(result, Tensor::from(expected, op.result)) < 1e-12);
    CHECK(is_tracked(result) == op.has_gradient);
  }
}

TEST_CASE("every op's gradients match finite differences", "[ops]") {
  for (const OpCase& op : op_cases()) {
    INFO(op.name);
    const std::vector<Tensor> variables = op_variables(op, DType::f64, DType::f64);
    if (op.has_gradient) CHECK(gradient_error([&] { return op.run(variables); }, variables) < 1e-6);
  }
}

TEST_CASE("zeros, or the wrong sign, in any op's gradient fail that check", "[ops]") {
  for (const OpCase& op : op_cases()) {
    if (op.name == "pow 0.000000") continue;  // its gradient is zero
    const std::vector<Tensor> variables = op_variables(op, DType::f64, DType::f64);
    for (std::size_t i = 0; op.has_gradient && i < variables.size(); ++i) {
      INFO(op.name << ", gradient " << i + 1);
      for (const double factor : {0, -1}) {
        const auto spoilt = [&] {
          std::vector<Tensor> inputs = variables;
          inputs[i] = with_gradient_times(factor, inputs[i]);
          return op.run(inputs);
        };
        CHECK(gradient_error(spoilt, {variables[i]}) > 1e-6);
      }
    }
  }
}

TEST_CASE("the relative error has no floor", "[ops]") {
  const Tensor tiny = Random(0).normal({5}, 1e-20, DType::f64);
  CHECK(relative_error(0 * tiny, tiny) == Approx(1));
  CHECK(relative_error(-tiny, tiny) == Approx(2));
  CHECK(relative_error(tiny, 0 * tiny) == HUGE_VAL);
  CHECK(relative_error(log(-abs(tiny)), tiny) == HUGE_VAL);
}

TEST_CASE("every op agrees with f64 in f32", "[ops]") { compare_ops_with_f64(DType::f32, Device::cpu, 2e-5); }

TEST_CASE("every op agrees with f64 in bf16", "[ops][bf16]") {
  compare_ops_with_f64(DType::bf16, Device::cpu, 3e-2);
}

TEST_CASE("every op on the GPU agrees with the CPU", "[ops][gpu]") {
  use_test_gpu();
  compare_ops_with_f64(DType::f32, Device::cuda, 2e-5);
  compare_ops_with_f64(DType::bf16, Device::cuda, 3e-2);
}

TEST_CASE("dropout keeps the mean, and its bits depend only on seed, clock and place", "[ops]") {
  use_test_gpu();
  const Tensor ones = Tensor::full({4, 10, 250}, 1);
  const Tensor dropped = dropout(ones, {0.25, 1});
  CHECK(mean(equal(dropped, 0)).item() == Approx(0.25).margin(0.015));
  CHECK(mean(dropped).item() == Approx(1).margin(0.02));
  CHECK(dropout(ones, {}).values() == ones.values());
  CHECK(dropout(to_device(ones, Device::cuda), {0.25, 1}).values() == dropped.values());
  CHECK(dropout(slice(ones, 0, 2, 2), {0.25, 1, {}, 2}).values() == slice(dropped, 0, 2, 2).values());
  for (const Dropout& other :
       {Dropout{0.25, 2}, Dropout{0.25, 1}.at(0), {0.25, 1, Tensor::full({1}, 5, DType::i32)}})
    CHECK(mean(equal(dropout(ones, other), dropped)).item() == Approx(0.625).margin(0.02));  // as by chance
}

TEST_CASE("dropout's rows and columns are as independent as chance makes them", "[ops]") {
  constexpr Index side = 1024;
  const Tensor signs = dropout(Tensor::full({side, side}, 1), {0.5, 1}) - 1;
  const Tensor apart = 1 - equal(Tensor::arange(0, side), unsqueeze(Tensor::arange(0, side), 1));
  for (const Tensor& x : {signs, transpose(signs)}) {
    const Tensor correlations = apart * matmul(x, transpose(x)) / std::sqrt(side);  // in standard deviations
    CHECK(mean(square(correlations)).item() == Approx(1).margin(0.01));
    CHECK(amax(reshape(abs(correlations), {-1}), 0).item() < 6);
  }
}

TEST_CASE("the fused MLP agrees with its three ops", "[ops][gpu]") {
  use_test_gpu();
  struct Sizes {
    Index tokens, width, units;
    bool biases;
  };
  for (const Sizes in :
       {Sizes{260, 64, 100, true}, {33, 32, 128, false}, {7, 10, 40, true}, {1, 16, 600, true}}) {
    INFO(in.tokens << " tokens of width " << in.width);
    const auto results = [&](Device device, DType dtype) {
      Random random(1);
      const auto draw = [&](const Shape& shape, double size, DType type) {
        return variable(random.normal(shape, size, DType::bf16).copy(type, device));
      };
      const Tensor x = draw({in.tokens, in.width}, 1, dtype);
      const Tensor up = draw({in.units, in.width}, 0.2, wide(dtype));
      const Tensor down = draw({in.width, in.units}, 0.2, wide(dtype));
      const Tensor up_bias = in.biases ? draw({in.units}, 1, wide(dtype)) : Tensor();
      const Tensor down_bias = in.biases ? draw({in.width}, 1, wide(dtype)) : Tensor();
      const Tensor y = internal::can_fuse_mlp(x) ? internal::fused_mlp(x, up, up_bias, down, down_bias)
                                                 : linear(gelu(linear(x, up, up_bias)), down, down_bias);
      CHECK(internal::can_fuse_mlp(x) == (device == Device::cuda && default_dtype(device) == DType::bf16));
      backward(y, draw(y.shape(), 1, dtype));
      std::vector<Tensor> found{y, gradient(x), gradient(up), gradient(down)};
      if (in.biases) found.insert(found.end(), {gradient(up_bias), gradient(down_bias)});
      return found;
    };
    const std::vector<Tensor> truth = results(Device::cpu, DType::f64);
    const std::vector<Tensor> fused = results(Device::cuda, DType::bf16);
    for (std::size_t i = 0; i < truth.size(); ++i) CHECK(relative_error(fused[i], truth[i]) < 1e-2);
  }
}

TEST_CASE("gradients that the GPU sums together at the end are those of the CPU", "[ops][gpu]") {
  use_test_gpu();
  const auto gradients = [](Device device) {
    Random random(2);
    std::vector<Tensor> biases;  // more than one launch takes, with sums of one to three levels
    Tensor total = Tensor::zeros({}, DType::f32, device);
    for (Index n = 0; n < 70; ++n) {
      const Index width = 1 + 37 * n % 150;
      const Tensor x = random.normal({n == 3 ? 1100 : 1 + n, 2}).copy(DType::f32, device);
      const Tensor weight = random.normal({width, 2}).copy(DType::f32, device);
      biases.push_back(variable(Tensor::full({width}, 1, DType::f32, device)));
      total = total + sum(square(linear(x, weight, biases.back())));
      if (n == 5)
        total = total + sum(linear(x, weight, biases.back())) + sum(biases.back());  // used three times
    }
    backward(total);
    for (Tensor& bias : biases) bias = gradient(bias);
    return concatenate(biases, 0);
  };
  CHECK(relative_error(gradients(Device::cuda), gradients(Device::cpu)) < 1e-6);
}

TEST_CASE("dropout's gradient uses the same bits, alone and inside add_norm", "[ops]") {
  const Tensor x = normal_variable({2, 3, 19}, 1);
  const Tensor branch = normal_variable({2, 3, 19}, 2);
  const Tensor gain = normal_variable({19}, 3);
  const Dropout how{0.4, 9};
  const auto fused = [&] { return add_norm(x, branch, how, gain, {}, DType::f64).normed; };
  CHECK(relative_error(fused(), layer_norm(x + dropout(branch, how), gain)) < 1e-12);
  CHECK(gradient_error(fused, {x, branch, gain}) < 1e-6);
  CHECK(gradient_error([&] { return dropout(x, how); }, {x}) < 1e-6);
}

TEST_CASE("the fused output layer equals the plain one, as attention and in chunks", "[ops]") {
  const Index width = GENERATE(2, 129), vocabulary = 16500;  // the wider takes two chunks of rows
  const Tensor x = normal_variable({150, width}, 1), weight = normal_variable({vocabulary, width}, 2);
  const Tensor targets = cast(109 * Tensor::arange(0, 150) - 1, DType::i32);  // the first is not scored
  const auto results = [&](const Tensor& loss) {
    backward(3 * loss);
    const std::vector<Tensor> found{loss, gradient(x), gradient(weight)};
    clear_gradient(x);
    clear_gradient(weight);
    return found;
  };
  const auto fused = results(linear_cross_entropy(x, weight, targets));
  const auto plain = results(cross_entropy(linear(x, weight), targets));
  for (const int i : {0, 1, 2}) CHECK(relative_error(fused[i], plain[i]) < 1e-12);
}

TEST_CASE("the output layer as attention agrees on the GPU and the CPU", "[ops][gpu]") {
  use_test_gpu();
  const auto results = [](Device device, DType dtype) {
    const Tensor x = variable(Random(1).normal({70, 24}).copy(dtype, device));
    const Tensor weight = variable(Random(2).normal({1030, 24}, 0.3).copy(wide(dtype), device));
    const Tensor targets = (14 * Tensor::arange(0, 70) - 1).copy(DType::i32, device);
    const Tensor loss = linear_cross_entropy(x, weight, targets);
    backward(loss);
    return std::vector<Tensor>{loss, gradient(x), gradient(weight)};
  };
  const auto truth = results(Device::cpu, DType::f64);
  const auto exact = results(Device::cuda, DType::f32), rounded = results(Device::cuda, DType::bf16);
  const auto on_cpu = results(Device::cpu, DType::bf16);
  for (const int i : {0, 1, 2}) {
    CHECK(relative_error(on_cpu[i], truth[i]) < 1e-2);
    CHECK(relative_error(exact[i], truth[i]) < 1e-5);
    CHECK(relative_error(rounded[i], truth[i]) < 1e-2);
  }
}

TEST_CASE("extreme and empty inputs give no NaN", "[ops]") {
  const Tensor x = variable(Tensor::from<float>({-1e4, -100, 0, 100, 1e4}, {1, 5}));
  const auto far_loss = [](const Tensor& logits) {
    return cross_entropy(logits, Tensor::zeros({1}, DType::i32));
  };
  for (Tensor (*op)(const Tensor&) : {sigmoid, softplus, tanh, gelu, gelu_tanh, softmax, +far_loss}) {
    const Tensor y = op(x);
    backward(sum(y));
    CHECK((internal::all_finite(y) && internal::all_finite(gradient(x))));
  }
  CHECK(far_loss(x).item() == Approx(2e4));
  CHECK(cross_entropy(x, Tensor::full({1}, null_token, DType::i32)).item() == 0);
  CHECK(sum(Tensor::zeros({0, 3})).item() == 0);
  CHECK(matmul(Tensor::zeros({2, 0}), Tensor::zeros({0, 2})).values() == std::vector<double>(4));
}

TEST_CASE("the O-closure ops keep a zero token zero, and the others as they were", "[ops]") {
  const Tensor h = Random(1).normal({4, 6}, 1, DType::f64), added = Random(2).normal({6}, 1, DType::f64);
  const Tensor zero = Tensor::zeros({1, 6}, DType::f64), padded = variable(concatenate({zero, h}, 0));
  const std::function<Tensor(const Tensor&)> closed[] = {
      [&](const Tensor& x) { return o_inject(x, added); },
      [&](const Tensor& x) { return o_norm(x, added, added); },
      [&](const Tensor& x) { return o_feed_forward(x, [&](const Tensor& r) { return r + added; }); },
      [&](const Tensor& x) { return o_standardize(x); }};
  for (const auto& op : closed) {
    const Tensor y = op(padded);
    CHECK(slice(y, 0, 0, 1).values() == zero.values());
    CHECK(relative_error(slice(y, 0, 1, 4), op(h)) < 1e-14);
    CHECK(op(zero).values() == zero.values());
    backward(sum(y * added));
    CHECK(internal::all_finite(gradient(padded)));
  }
}

TEST_CASE("an op's error names the op and shows the shapes", "[ops]") {
  using Catch::Contains;
  use_test_gpu();
  const Tensor x = Tensor::zeros({2, 3}), y = Tensor::zeros({4});
  CHECK_THROWS_WITH(x + y, Contains("add: shapes [2, 3] and [4]"));
  CHECK_THROWS_WITH(x * to_device(x, Device::cuda), Contains("multiply: one tensor is on cpu"));
  CHECK_THROWS_WITH(exp(Tensor()), Contains("exp: a tensor was never given a value"));
  CHECK_THROWS_WITH(matmul(cast(x, DType::i32), x), Contains("matmul:") && Contains("i32"));
  CHECK_THROWS_WITH(matmul(x, x), Contains("matmul: cannot multiply [2, 3] by [2, 3]"));
  CHECK_THROWS_WITH(linear(x, x, y), Contains("linear: bias has shape [4]"));
  CHECK_THROWS_WITH(layer_norm(x, y), Contains("layer_norm: gain has shape [4]"));
  CHECK_THROWS_WITH(reshape(x, {4, -1}), Contains("reshape: [2, 3] cannot become [4, -1]"));
  CHECK_THROWS_WITH(slice(x, 1, 2, 2), Contains("slice:") && Contains("[2, 3]"));
  CHECK_THROWS_WITH(concatenate({x, transpose(x)}, 0), Contains("concatenate:") && Contains("[3, 2]"));
  CHECK_THROWS_WITH(embedding(x, Tensor::full({1}, 2, DType::i32)), Contains("embedding: id 2 is outside"));
  CHECK_THROWS_WITH(cross_entropy(x, Tensor::zeros({2})), Contains("cross_entropy: ids must be integers"));
  CHECK_THROWS_WITH(dropout(x, {1.0}), Contains("dropout: the rate"));
  CHECK_THROWS_AS(sum(x, 2), Error);
  CHECK_THROWS_AS(broadcast_to(x, {3, 3}), Error);
}

}  // namespace tacet::testing
