// One training step: the optimiser, the model's gradient, dropout and accumulation.
#include "nn/train/trainer.h"

#include <catch2/catch.hpp>
#include <cmath>
#include <numbers>

#include "engine/device.h"
#include "engine/gradient_check.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"
#include "tests/emulator/gpu.h"

namespace tacet::testing::one_step {
namespace {

ModelConfig small_model(const std::string& attention, double dropout = 0) {
  return {.vocabulary = 7,
          .length = 6,
          .layers = 2,
          .heads = 2,
          .width = 8,
          .attention = attention,
          .dropout = dropout};
}

Batch random_batch(std::uint64_t seed) {
  const Tensor all = cast(round(Random(seed).uniform({4, 7}, 0, 6)), DType::i32);
  return {slice(all, 1, 0, 6), slice(all, 1, 1, 6)};
}

Tensor weights_after_steps(TrainerConfig config, DType dtype) {
  Transformer model(small_model("pn_fir_tau:warm=3", 0.2));
  model.initialise(1, Device::cpu, dtype);
  config.optimiser.warm_up = 1;
  Trainer trainer(model, config);
  for (int step = 0; step < 5; ++step) trainer.step(random_batch(step));
  return model.parameters().flat().copy();
}

/// AdamW as the textbook has it, for one number.
struct ScalarAdam {
  double weight, decay, mean = 0, power = 0;

  void update(double gradient, double rate, int step) {
    mean = 0.8 * mean + 0.2 * gradient;
    power = 0.95 * power + 0.05 * gradient * gradient;
    const double direction =
        mean / (1 - std::pow(0.8, step + 1)) / (std::sqrt(power / (1 - std::pow(0.95, step + 1))) + 1e-8);
    weight -= rate * (decay * weight + direction);
  }
};

TEST_CASE("AdamW follows a scalar reference through warm-up, decay and clipping", "[trainer]") {
  const double clip = GENERATE(0.0, 3.0);
  Parameters parameters;
  const Parameter a = parameters.add("a", {1}, start_constant(2), true);
  const Parameter b = parameters.add("b", {1}, start_constant(-1), false);
  parameters.initialise(0, Device::cpu, DType::f64);
  AdamW optimiser(parameters, {.rate = 0.2,
                               .last_rate = 0.02,
                               .warm_up = 3,
                               .steps = 12,
                               .beta1 = 0.8,
                               .beta2 = 0.95,
                               .decay = 0.1,
                               .clip = clip});
  ScalarAdam x{2, 0.1}, y{-1, 0};
  for (int step = 0; step < 12; ++step) {
    backward(sum(square(a) + 3 * square(b)));
    optimiser.step();
    const double dx = 2 * x.weight, dy = 6 * y.weight, norm = std::hypot(dx, dy);
    const double scale = clip > 0 ? std::min(1.0, clip / (norm + 1e-6)) : 1;
    const double rate =
        step < 3 ? 0.2 * (step + 1) / 3 : 0.02 + 0.09 * (1 + std::cos(std::numbers::pi * (step - 3) / 9));
    x.update(scale * dx, rate, step);
    y.update(scale * dy, rate, step);
    CHECK(optimiser.gradient_norm() == Approx(norm).epsilon(1e-12));
    CHECK(a.tensor().item() == Approx(x.weight).epsilon(1e-12));
    CHECK(b.tensor().item() == Approx(y.weight).epsilon(1e-12));
  }
}

TEST_CASE("A gradient that is not finite changes no weight, and stops AdamW", "[trainer]") {
  Parameters parameters;
  const Parameter weight = parameters.add("weight", {3}, start_constant(1), true);
  parameters.initialise(0);
  AdamW optimiser(parameters, {});
  backward(sum(weight.tensor() * GENERATE(NAN, INFINITY)));
  CHECK_THROWS_WITH(optimiser.step(), Catch::StartsWith("training diverged at step 1: the gradient"));
  CHECK_FALSE(std::isfinite(optimiser.gradient_norm()));
  CHECK(weight.tensor().values() == std::vector{1.0, 1.0, 1.0});
}

TEST_CASE("A trainer stops at a gradient that is not finite", "[trainer]") {
  Transformer model(small_model("sm"));
  model.initialise(1);
  Trainer trainer(model, {.method = GENERATE(Method::adamw, Method::muon)});
  trainer.step(random_batch(0));
  model.parameters().tensors().at("norm.gain").fill(INFINITY);
  CHECK_THROWS_WITH(trainer.step(random_batch(1)), Catch::StartsWith("training diverged at step 2"));
}

TEST_CASE("On the GPU a step does not wait, and the next wait reports a divergence once", "[gpu][trainer]") {
  use_test_gpu();
  Transformer model(small_model("sm"));
  model.initialise(1, Device::cuda);
  const Tensor gain = model.parameters().tensors().at("norm.gain");
  {
    Trainer trainer(model, {});
    for (int step = 0; step < 3; ++step) trainer.step(random_batch(step));  // the rest are replayed
    gain.fill(INFINITY);
    trainer.step(random_batch(3));
    gain.fill(1);
    trainer.step(random_batch(4));
  }
  if (GENERATE(false, true)) {
    CHECK_THROWS_AS(synchronize(Device::cuda), Diverged);
  } else {
    CHECK_THROWS_WITH(gain.values(), Catch::StartsWith("training diverged by step 5"));
  }
  CHECK(std::isfinite(sum(model.parameters().flat()).item()));
}

TEST_CASE("The default last rate is never above the rate", "[trainer]") {
  Parameters parameters;
  parameters.add("weight", {1}, start_constant(1), true);
  parameters.initialise(0);
  const auto last_rate = [&](const AdamWConfig& config) {
    return AdamW(parameters, config).rate_at(config.steps);
  };
  CHECK(last_rate({.rate = 1e-5}) == Approx(1e-6));
  AdamWConfig assigned;
  assigned.rate = 1e-5;
  CHECK(last_rate(assigned) == Approx(1e-6));
  CHECK(last_rate({.rate = 0}) == 0);
  CHECK(last_rate({}) == 1e-4);
  CHECK(last_rate({.rate = 1e-2}) == 1e-4);
  CHECK(last_rate({.rate = 1e-5, .last_rate = 1e-4}) == 1e-4);
}

TEST_CASE("A step between a forward pass and its backward is refused", "[gpu][trainer]") {
  use_test_gpu();
  const Device device = GENERATE(Device::cpu, Device::cuda);
  Transformer model(small_model("sm"));
  model.initialise(1, device);
  Trainer trainer(model, {.method = GENERATE(Method::adamw, Method::muon)});
  const Batch batch = random_batch(0);
  for (int step = 0; step < 3; ++step) {  // run, captured and replayed
    const Tensor loss = model.loss(to_device(batch.ids, device), to_device(batch.targets, device));
    trainer.step(batch);
    CHECK_THROWS_WITH(backward(loss), Catch::Contains("was written to"));
  }
}

TEST_CASE("The whole model's gradient matches finite differences", "[trainer]") {
  ModelConfig config =
      small_model(GENERATE("sm", "pn_fir_tau:p=3:start=-1", "sm_o", "sink_rope_xsa/sm_fir"), 0.1);
  config.wide_start = true;  // scores far enough from zero for attention to matter
  if (GENERATE(false, true)) {
    config.biases = config.attention_biases = config.gelu_tanh = true;
    config.tied = config.causal = false;
    config.kv_heads = 1;
    config.window = 3;
  }
  INFO(config.attention << (config.causal ? "" : ", with every other option"));
  Transformer model(config);
  model.initialise(2, Device::cpu, DType::f64);
  std::vector<Tensor> variables;
  for (const auto& named : model.parameters().tensors()) variables.push_back(named.second);
  const Batch batch = random_batch(3);
  const auto loss = [&] { return model.loss(batch.ids, batch.targets, {.training = true}); };
  CHECK(gradient_error(loss, variables, 2) < 1e-5);
}

TEST_CASE("Every kind of block has the gradient of finite differences", "[trainer]") {
  ModelConfig config = small_model(
      GENERATE("sm:theta=50", "pn_fir_tau:p=3:start=-1", "sm_o/afa:dynamics=learned", "fox/sink_xsa"), 0.1);
  config.wide_start = true;
  config.positions = ModelConfig::Positions::rope;
  config.norm = Norm::rms;
  config.qk_norm = true;
  config.mlp = GENERATE(nn::MlpKind::swiglu, nn::MlpKind::relu2, nn::MlpKind::none);
  config.mlp_width = 5;
  config.heads = 3;
  config.kv_heads = 1;
  config.head_width = 4;
  config.windows = {3, 0};
  INFO(config.attention << ", MLP " << static_cast<int>(config.mlp));
  Transformer model(config);
  model.initialise(2, Device::cpu, DType::f64);
  std::vector<Tensor> variables;
  for (const auto& named : model.parameters().tensors()) variables.push_back(named.second);
  const Batch batch = random_batch(3);
  const auto loss = [&] { return model.loss(batch.ids, batch.targets, {.training = true}); };
  CHECK(gradient_error(loss, variables, 2) < 1e-5);
}

TEST_CASE("Dropout acts in training alone", "[trainer]") {
  Transformer with(small_model("sm", 0.5)), without(small_model("sm"));
  with.initialise(1);
  without.initialise(1);
  const Tensor ids = random_batch(0).ids;
  CHECK(with.logits(ids).values() == without.logits(ids).values());
  CHECK(with.logits(ids, {.training = true}).values() != without.logits(ids).values());
}

TEST_CASE("The same seed gives the same bits, and another does not", "[trainer]") {
  const std::vector<double> first = weights_after_steps({.seed = 5}, DType::f32).values();
  CHECK(weights_after_steps({.seed = 5}, DType::f32).values() == first);
  CHECK(weights_after_steps({.seed = 6}, DType::f32).values() != first);
}

TEST_CASE("A batch taken in parts trains as it does whole, dropout included", "[trainer]") {
  const Method method = GENERATE(Method::adamw, Method::muon);
  const Tensor parts = weights_after_steps({.accumulate = GENERATE(2, 4), .method = method}, DType::f64);
  CHECK(sum(abs(parts - weights_after_steps({.method = method}, DType::f64))).item() < 1e-8);
}

}  // namespace
}  // namespace tacet::testing::one_step
