// Muon against the same method in plain loops, and the schedule that goes with it.
#include "nn/optim/muon.h"

#include <catch2/catch.hpp>
#include <cmath>

#include "engine/gradient_check.h"
#include "nn/optim/adamw.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

namespace tacet::testing::muon {
namespace {

struct Matrix {
  Index rows, columns;
  std::vector<double> at = std::vector<double>(rows * columns);

  Matrix transposed() const {
    Matrix turned{columns, rows};
    for (Index n = 0; n < rows * columns; ++n) turned.at[n % columns * rows + n / columns] = at[n];
    return turned;
  }
  Matrix operator*(const Matrix& right) const {
    Matrix product{rows, right.columns};
    for (Index n = 0; n < rows * right.columns; ++n) {
      for (Index k = 0; k < columns; ++k)
        product.at[n] +=
            at[n / right.columns * columns + k] * right.at[k * right.columns + n % right.columns];
    }
    return product;
  }
};

/// For the loss Σ weight³ / 3.
struct PlainMuon {
  Matrix weight;
  Matrix velocity{weight.rows, weight.columns};

  void step(double rate, double clip) {
    Matrix x = velocity;
    double energy = 0;
    for (std::size_t n = 0; n < x.at.size(); ++n) {
      const double gradient = clip * weight.at[n] * weight.at[n];
      velocity.at[n] = 0.95 * velocity.at[n] + 0.05 * gradient;
      x.at[n] = 0.05 * gradient + 0.95 * velocity.at[n];
      energy += x.at[n] * x.at[n];
    }
    for (double& value : x.at) value /= std::sqrt(energy);
    for (int turn = 0; turn < 5; ++turn) {
      const Matrix cubed = x * x.transposed() * x;
      const Matrix fifth = x * x.transposed() * cubed;
      for (std::size_t n = 0; n < x.at.size(); ++n)
        x.at[n] = 3.4445 * x.at[n] - 4.7750 * cubed.at[n] + 2.0315 * fifth.at[n];
    }
    const double scale = 0.2 * std::sqrt(std::max(weight.rows, weight.columns));
    for (std::size_t n = 0; n < x.at.size(); ++n)
      weight.at[n] -= rate * (0.1 * weight.at[n] + scale * x.at[n]);
  }
};

Tensor cubic_loss(const Parameters& parameters) {
  Tensor loss = Tensor::zeros({}, DType::f64);
  for (const auto& [name, weight] : parameters.tensors()) loss = loss + sum(weight * weight * weight) / 3;
  return loss;
}

TEST_CASE("Muon moves wide and tall matrices as plain loops do, however they lie among other weights",
          "[muon]") {
  Parameters parameters;
  std::vector<Parameter> declared;
  // The first two wide ones make a stack, which the third does not continue. One is longer than a part.
  for (const Shape& shape : {Shape{3, 5}, {7, 2}, {3, 5}, {3, 5}, {4, 4}, {350, 3}}) {
    const std::string name = std::to_string(declared.size());
    declared.push_back(parameters.add(name, shape, start_uniform(1), true));
    if (declared.size() % 2 == 0)
      parameters.add(name + " other", {3}, start_uniform(1), declared.size() == 2);
  }
  parameters.initialise(0, Device::cpu, DType::f64);
  const std::vector<Tensor> matrices(declared.begin(), declared.end());
  std::vector<PlainMuon> plain;
  plain.reserve(matrices.size());
  for (const Tensor& matrix : matrices) plain.push_back({{matrix.size(0), matrix.size(1), matrix.values()}});

  internal::Muon muon(parameters, {.rate = 0.1, .warm_up = 2, .steps = 4}, matrices, DType::f64);
  for (Index step = 0; step < 4; ++step) {
    backward(cubic_loss(parameters));
    muon.step();
    REQUIRE(muon.gradient_norm() > 1);
    for (std::size_t i = 0; i < plain.size(); ++i) {
      plain[i].step(muon.rate_at(step), 1 / (muon.gradient_norm() + 1e-6));
      CHECK_THAT(matrices[i].values(), Catch::Approx(plain[i].weight.at).epsilon(0).margin(1e-11));
    }
  }
}

TEST_CASE("in f32 Muon keeps close to f64, even for a gradient of low rank", "[muon]") {
  const Index rank = GENERATE(1, 8, 64);
  const Tensor slope = matmul(Random(1).normal({256, rank}), Random(2).normal({rank, 64})) +
                       1e-3 * Random(3).normal({256, 64});
  const auto moved = [&](DType dtype) {
    Parameters parameters;
    const Parameter weight = parameters.add("weight", slope.shape(), start_constant(0), true);
    parameters.initialise(0, Device::cpu, dtype);
    internal::Muon muon(parameters, {.rate = 1, .last_rate = 1, .warm_up = 0}, {weight}, dtype);
    backward(sum(weight.tensor() * cast(slope, dtype)));
    muon.step();
    return cast(detach(weight), DType::f64);
  };
  const Tensor exact = moved(DType::f64);
  CHECK(sqrt(sum(square(moved(DType::f32) - exact)) / sum(square(exact))).item() < 2e-4);
}

TEST_CASE("Muon leaves all other weights to AdamW", "[muon]") {
  const auto others_after_steps = [](bool uses_muon) {
    Parameters parameters;
    const Parameter before = parameters.add("before", {2, 2}, start_uniform(1), true);
    const Parameter matrix = parameters.add("matrix", {3, 5}, start_uniform(1), true);
    const Parameter after = parameters.add("after", {2, 2}, start_uniform(1), true);
    const Parameter gain = parameters.add("gain", {2}, start_uniform(1), false);
    parameters.initialise(0, Device::cpu, DType::f64);
    const AdamWConfig config{.rate = 0.1, .warm_up = 1, .clip = 0};
    internal::Muon muon(parameters, config, {matrix}, DType::f64);
    AdamW adam(parameters, config);
    for (int step = 0; step < 3; ++step) {
      backward(cubic_loss(parameters));
      (uses_muon ? static_cast<Optimiser&>(muon) : adam).step();
    }
    return std::vector{before.tensor().values(), after.tensor().values(), gain.tensor().values()};
  };
  CHECK(others_after_steps(true) == others_after_steps(false));
}

TEST_CASE("Under Muon a gradient that is not finite changes nothing, and a zero one only decays", "[muon]") {
  Parameters parameters;
  const Parameter weight = parameters.add("weight", {2, 2}, start_constant(1), true);
  parameters.initialise(0);
  internal::Muon muon(parameters, {.rate = 1, .last_rate = 1, .warm_up = 0, .decay = 0.5}, {weight},
                      DType::f32);
  backward(sum(weight.tensor() * GENERATE(NAN, INFINITY)));
  CHECK_THROWS_AS(muon.step(), Diverged);
  CHECK(weight.tensor().values() == std::vector(4, 1.0));
  backward(sum(weight.tensor() * 0));
  muon.step();
  CHECK(weight.tensor().values() == std::vector(4, 0.5));
}

TEST_CASE("wsd rises, stays, and falls straight to 0 over the last 60%", "[muon]") {
  Parameters parameters;
  parameters.add("weight", {1}, start_constant(1), true);
  parameters.initialise(0);
  const AdamW adam(parameters, {.rate = 2, .warm_up = 20, .steps = 500, .schedule = Schedule::wsd});
  for (const auto& [step, rate] : {std::pair(0, 0.1), {19, 2}, {200, 2}, {350, 1}, {499, 2.0 / 300}})
    CHECK(adam.rate_at(step) == Approx(rate));
}

}  // namespace
}  // namespace tacet::testing::muon
