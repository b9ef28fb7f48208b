// The formula compiler, on random formulas and on each of its paths.
#include <catch2/catch.hpp>

#include "engine/device.h"
#include "ops/attention/core/catalogue.h"
#include "ops/formula/define.h"
#include "ops/formula/weights/attend.h"
#include "ops/formula/weights/explain.h"
#include "ops/formula/weights/general_path.h"
#include "ops/view.h"
#include "tests/emulator/compiled_rule.h"
#include "tests/emulator/gpu.h"
#include "tests/support/attention_cases.h"
#include "tests/support/random_formulas.h"

namespace tacet::testing::compiler {
namespace {

namespace formula = internal::formula;

/// The GPU's general path, on the CPU in f64. The variant's parts must act on the scores alone.
internal::Named in_chunks(const AttentionCase& made, Index chunk) {
  const internal::Named tracked = internal::with_variables(made.inputs);
  const internal::AttentionCall call(made.variant, internal::inputs_named(tracked), made.options);
  const Tensor y = formula::attend_in_chunks(call, formula::interpreted_rule(call), chunk);
  backward(y, made.inputs.at("dy"));
  internal::Named results{{"y", detach(y)}};
  for (const auto& [name, x] : tracked) {
    if (is_tracked(x)) results["d" + name] = gradient(x) ? gradient(x) : Tensor::zeros_like(x);
  }
  return results;
}

/// The formula's name, `base`, seeds the inputs too.
void check_random_formula(std::uint64_t seed, const std::string& base) {
  const std::string text = random_formula(Random(seed));
  INFO("seed " << seed << "\n" << text);
  define(base, text);
  const std::string name = base + (seed % 3 == 0 ? "_c_tau" : "");
  const AttentionCase small = AttentionCase::random(name, seed, 9, 5);
  if (text.find("detach") == std::string::npos)
    CHECK(internal::trial_gradient_error(small.variant, small.inputs, small.options, 3) < 1e-5);

  const AttentionCase made = AttentionCase::random(name, seed, 110, 10);
  const internal::Named truth = made.plain();
  made.expect_close(made.fused(), truth, 1e-9);
  made.expect_close(made.fused(DType::f32), truth, 2e-4);
  made.expect_close(in_chunks(made, 24), truth, 1e-9);
  CHECK_FALSE(formula::explain(internal::base_of(made.variant).formula->formula).backward.empty());
}

const formula::OnePass& one_pass_of(const Variant& variant) {
  return internal::base_of(variant).formula->compiled(variant, 2, 8).one_pass;
}

/// In f32 on several shapes, of which the last splits its keys.
void check_printed_rule(const std::string& name) {
  const Variant variant(name);
  INFO(variant.formula());
  REQUIRE(one_pass_of(variant).obstacle.empty());
  REQUIRE(internal::base_of(variant).formula->compiled_rule(one_pass_of(variant), DType::f32, 8) != nullptr);
  for (const AttentionCase& made :
       {AttentionCase::random(name, 1, 80, 10), AttentionCase::random(name, 2, 80, 10),
        AttentionCase::random(name, 3, 12, 10), AttentionCase(name, {1, 2, 1, 3, 520, 8})})
    made.expect_close(made.fused(DType::f32, Device::cuda), made.fused(), 2e-4);
}

TEST_CASE("random formulas match finite differences, and a plain evaluation on the tape", "[formula]") {
  for (std::uint64_t seed = 0; seed < 150; ++seed)
    check_random_formula(seed, fmt::format("formula{}", seed + 1));
}

TEST_CASE("1850 more random formulas match finite differences and the tape", "[formula][.slow]") {
  for (std::uint64_t seed = 150; seed < 2000; ++seed)
    check_random_formula(seed, fmt::format("formula{}", seed - 149));
}

TEST_CASE("a formula repeats bit for bit, however its rows are shared out", "[formula]") {
  const AttentionCase made(named("b = table(8, 0); f = token(0); softmax(s + b[lag]) * f[j] + before(s) / n"),
                           {1, 1, 1, 300, 300, 32});
  for (const int threads : {1, 3}) {
    set_threads(threads);
    made.expect_close(made.fused(), made.plain(), 1e-9);
    made.expect_close(made.fused(DType::f32), made.fused(DType::f32), 0);
  }
  set_threads(0);
}

TEST_CASE("the general path takes random formulas on the GPU", "[formula][gpu]") {
  use_test_gpu();
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const AttentionCase made = AttentionCase::random(named(random_formula(Random(seed))), seed, 50, 10);
    INFO(made.variant.formula());
    made.expect_close(made.fused(DType::f32, Device::cuda), made.fused(), 2e-4);
  }
}

TEST_CASE("the formulas that need one pass are told from those that do not", "[formula]") {
  for (const char* name : {"alibi", "kerple", "softcap", "ssmax", "fox", "gated", "relun", "cosine"})
    CHECK(one_pass_of(Variant(name)).obstacle.empty());
  const std::map<std::string, std::string> obstacles{
      {"t5", "table"},
      {"stick", "running sum"},
      {"clipped", "whole row first"},
      {named("softmax(s) * softmax(s)"), "whole row first"},
      {named("exp(s - max(s)) / sum(exp(s - max(s)))"), "needs another"},
      {named("s / sum(s) / sum(s * s)"), "more than one sum"},
      {named("softmax(s * qq + i)"), "more than one value"},
      {named("s / (n + sum(s))"), "mixes a query's value"}};
  for (const auto& [name, why] : obstacles)
    CHECK_THAT(one_pass_of(Variant(name)).obstacle, Catch::Contains(why));
}

TEST_CASE("printed rules match the CPU", "[formula][gpu]") {
  use_test_gpu();
  const kernels::emulator::CompilingRules compiling;
  check_printed_rule(
      named("p = learned(3); u = relu(s); m = max(u); m / (m + 0.5) * u**p / (sum(u**p) + 1e-3)") + "_c_tau");
  check_printed_rule(
      named("a = learned(0.1); f = token(1); sigmoid(f[i]) * softmax(where(lag > 0, s * f[j] / qq - a * "
            "log(lag), -1e30))"));
  check_printed_rule(
      named("a = learned(0); sigmoid(s) * tanh((a - detach(a)) * sum(s * s))"));  // its factor is 0

  const AttentionCase made("fox_fir", {1, 2, 1, 70, 70, 16}, {.dropout = {0.1}});
  const internal::DeviceTrial rounded(made.variant, made.inputs, made.options, DType::bf16);
  CHECK(rounded.worst_excess() <= rounded.slack);
}

TEST_CASE("a difference of running sums keeps its digits in f32, however large the sums", "[formula][gpu]") {
  use_test_gpu();
  const std::string sum = "f = token(2); c = cumsum(logsigmoid(f)); a = learned(1); ";
  const auto check = [&](const std::string& name, Device device) {
    AttentionCase made(name, {1, 2, 1, 40, 40, 8});
    slice(made.inputs.at("f"), 2, 0, 1).fill(-1e5);  // as much as a million tokens forget
    INFO(made.variant.formula());
    const internal::Named truth = made.fused();
    made.expect_close(made.fused(DType::f32, device), truth, 2e-5);
    made.expect_close(made.plain(DType::f32, device), truth, 2e-5);
  };
  for (const std::string& name : {std::string("fox"), named(sum + "softmax(s - c[j] + c[i])"),
                                  named(sum + "s * exp(a * (c[i] - c[j]))"),
                                  named(sum + "e = 1 - c / 3; softmax(2 * e[j] + s - 2 * e[i])")}) {
    for (const Device device : {Device::cpu, Device::cuda}) check(name, device);
  }
  const kernels::emulator::CompilingRules compiling;
  const Variant fox("fox");
  REQUIRE(internal::base_of(fox).formula->compiled_rule(one_pass_of(fox), DType::f32, 8) != nullptr);
  check("fox", Device::cuda);
}

TEST_CASE("reordering the terms round running sums changes no value and no gradient", "[formula]") {
  // `max(x, x)` is x, but hides the sums in it from the compiler.
  const std::string sums = "f = token(1); g = token(0); a = learned(2); c = cumsum(f); e = cumsum(tanh(g)); ";
  const std::string hidden = "c = max(c, c); e = max(e, e); ";
  for (const char* weight :
       {"sin(c[i] - c[j]) * s", "cos(s - a * c[i] + (g - e / a)[j] + lag)",
        "sin(-c[i] - e[j] - (c + 1)[j] + s)", "sin((s + c[i]) / 2 - cumsum(e)[j] * a) + (c[i] - e[j]) / 9"}) {
    AttentionCase made(named(sums + hidden + weight), {2, 2, 1, 7, 9, 4});
    const internal::Named truth = made.fused();
    made.variant = Variant(named(sums + weight));
    INFO(weight);
    made.expect_close(made.fused(), truth, 1e-9);
  }
}

TEST_CASE("random printed rules match the CPU", "[formula][gpu][.slow]") {
  use_test_gpu();
  const kernels::emulator::CompilingRules compiling;
  for (std::uint64_t seed = 0; seed < 18; ++seed)
    check_printed_rule(named(random_one_pass_formula(Random(seed))));
}

}  // namespace
}  // namespace tacet::testing::compiler
