// Writing to a tensor between the forward pass and the backward pass.
#include <catch2/catch.hpp>
#include <functional>

#include "engine/error.h"
#include "engine/random.h"
#include "nn/optim/adamw.h"
#include "ops/attention/attend.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/tokens.h"
#include "ops/view.h"
#include "tests/support/op_cases.h"

namespace tacet::testing::writes {
namespace {

void check_refused(const Tensor& loss) {
  CHECK_THROWS_WITH(backward(loss), Catch::Contains("was written to after the forward pass"));
}

TEST_CASE("backward refuses after any way of writing to a tensor that it needs", "[writes]") {
  Parameters parameters;
  const Parameter declared = parameters.add("weight", {2, 3}, start_constant(2), true);
  parameters.initialise(0);
  const Tensor& weight = declared;
  AdamW optimiser(parameters, {});
  const std::vector<std::function<void()>> ways{[&] { weight.fill(1); },
                                                [&] { weight.assign(Tensor::arange(0, 3)); },
                                                [&] { detach(weight).fill(1); },
                                                [&] { slice(transpose(weight), 0, 2, 1).fill(1); },
                                                [&] { weight.strided({1}, {1}, 5).fill(1); },
                                                [&] {
                                                  parameters.load({{"weight", Tensor::zeros({2, 3})}});
                                                },
                                                [&] { optimiser.step(); },
                                                [&] { weight.mark_written(); }};
  for (const auto& write : ways) {
    INFO("way " << &write - ways.data());
    const Tensor loss = sum(square(weight));
    write();
    check_refused(loss);
  }
}

TEST_CASE("backward refuses after a write to a result, a constant, ids or a mask", "[writes]") {
  const Tensor x = variable(Random(0).normal({1, 1, 4, 4}));
  const Tensor result = exp(x);
  result.fill(0);
  check_refused(sum(result));

  const Tensor constant = Tensor::full({4}, 2);
  const Tensor product = x * constant;
  constant.fill(3);
  check_refused(sum(product));

  const Tensor ids = Tensor::arange(0, 2, DType::i32);
  const Tensor rows = embedding(reshape(x, {4, 4}), ids);
  ids.fill(3);
  check_refused(sum(rows));

  const Tensor mask = Tensor::full({1, 1, 4, 4}, 1, DType::u8);
  const Tensor attended = attend(Variant("sm"), {.q = x, .k = x, .v = x, .mask = mask});
  mask.fill(0);
  check_refused(sum(attended));
}

TEST_CASE("an op of one's own is checked for whatever its closure reads", "[writes]") {
  const Tensor x = variable(Tensor::full({}, 1));
  const Tensor slope = Tensor::full({}, 2);
  const Tensor y = record(x * slope, {x}, [slope](const Tensor& dy) { return Gradients{dy * slope.item()}; });
  slope.fill(3);
  check_refused(y);
}

TEST_CASE("after a write to an input or the result, every op refuses or gives the right gradient",
          "[writes]") {
  for (const OpCase& op : op_cases()) {
    if (!op.has_gradient) continue;
    const auto gradients_after_write = [&](std::size_t written) {
      Random random(1);
      std::vector<Tensor> inputs;
      inputs.reserve(op.inputs.size());
      for (const Shape& shape : op.inputs) inputs.push_back(variable(random.uniform(shape, op.low, op.high)));
      const Tensor result = op.run(inputs);
      if (written <= inputs.size()) (written < inputs.size() ? inputs[written] : result).fill(0.25);
      backward(result, random.normal(result.shape()));
      std::vector<std::vector<double>> found;
      for (const Tensor& x : inputs) {
        if (gradient(x)) found.push_back(gradient(x).values());
      }
      return found;
    };
    const auto right = gradients_after_write(op.inputs.size() + 1);
    for (std::size_t written = 0; written <= op.inputs.size(); ++written) {
      INFO(op.name << ", tensor " << written);
      try {
        const bool is_right = gradients_after_write(written) == right;
        CHECK(is_right);
      } catch (const Error& error) {
        CHECK_THAT(error.what(), Catch::Contains("was written to"));
      }
    }
  }
}

TEST_CASE("a write that backward does not depend on is allowed", "[writes]") {
  Parameters parameters;
  const Parameter weight = parameters.add("weight", {1, 1}, start_constant(2), true);
  const Parameter unused = parameters.add("unused", {1}, start_constant(1), true);
  parameters.initialise(0);
  const Tensor x = Tensor::zeros({1, 1});
  const Tensor added = Tensor::zeros({1, 1});
  const Tensor upstream = Tensor::zeros({1, 1});

  x.fill(3);
  const Tensor first = linear(x, weight) + added;
  const Tensor second = linear(x, weight);
  unused.tensor().fill(5);
  added.fill(5);
  upstream.fill(10);
  backward(first, upstream);
  CHECK(gradient(weight).item() == 30);
  gradient(weight).fill(1);
  backward(second, upstream);
  CHECK(gradient(weight).item() == 31);
}

}  // namespace
}  // namespace tacet::testing::writes
