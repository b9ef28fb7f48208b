// The suite that every variant inherits by being in the catalogue. conformance_faults_test.cpp has the rest.
#include <catch2/catch.hpp>

#include "engine/context.h"
#include "engine/device.h"
#include "engine/gradient_check.h"
#include "ops/attention/core/call.h"
#include "ops/attention/core/catalogue.h"
#include "ops/elementwise.h"
#include "ops/formula/weights/attend.h"
#include "ops/reduce.h"
#include "ops/view.h"
#include "tests/emulator/gpu.h"
#include "tests/support/attention_cases.h"
#include "tests/support/op_cases.h"

namespace tacet::testing {
namespace {

/// The variants that reach each of the GPU's kernels; the emulator is too slow for all combinations.
std::vector<std::string> variants_for_gpu() {
  std::vector<std::string> names = loaded_and_wrapped_variants();
  for (const std::string& name : base_variants()) {
    if (std::count(name.begin(), name.end(), ':') <= 1) names.push_back(name);
  }
  for (const internal::Part& part : internal::all_parts()) names.push_back("sm1_" + part.name);
  return names;
}

/// The row sums of the weights, read from the fused kernel by giving every value the one number 1.
Tensor fused_row_sums(AttentionCase made) {
  made.inputs["v"] = Tensor::full(made.inputs.at("v").shape().with(3, 1), 1, DType::f64);
  return internal::attend_named(made.variant, made.inputs, made.options);
}

/// Adds `amount` to every score, through the last channel.
AttentionCase with_scores_shifted(AttentionCase made, double amount) {
  made.inputs = internal::placed(made.inputs, DType::f64, Device::cpu);
  const Index width = made.inputs.at("q").size(3);
  slice(made.inputs.at("q"), 3, width - 1, 1).fill(1);
  slice(made.inputs.at("k"), 3, width - 1, 1).fill(amount * std::sqrt(width));
  return made;
}

double largest_in(const Tensor& x) { return amax(reshape(abs(x), {-1}), 0).item(); }

/// The inputs whose gradient vanishes by the variant's nature.
bool has_no_effect(const Variant& variant, const std::string& input) {
  if (variant.has("sigmoid") && variant.number("bias") == -100) return true;  // every weight underflows
  if (variant.has("topk") && input == "tau") return true;  // a shift changes neither the ranks nor a softmax
  if (const auto& formula = internal::base_of(variant).formula)
    return input == "tau" && formula->formula.ignores_shift();
  if (input == "tau") return variant.has("sm") || variant.has("sparsemax") || variant.has("entmax");
  if (is_scan(variant)) return input == "q" || input == "k" || input == "query_noise" || input == "beta";
  return variant.word("weight") == "none" && (input == "q" || input == "k" || input == "nu");
}

/// Each result must pass; and unless it vanishes, zeros and the wrong sign in its place must not.
void expect_right_in_bf16(const AttentionCase& made, Device device = Device::cuda) {
  const internal::DeviceTrial trial(made.variant, made.inputs, made.options, DType::bf16, device);
  for (const auto& entry : trial.excess(trial.found)) {
    const std::string& result = entry.first;
    INFO(made.describe() << ": " << result);
    CHECK(entry.second <= trial.slack);
    if (internal::vanishes(trial.truth.at(result), trial.inputs)) {
      CHECK(has_no_effect(made.variant, result.substr(1)));
      continue;
    }
    for (const double factor : {0, -1})
      CHECK(trial.excess({{result, factor * trial.found.at(result)}}).at(result) > trial.slack);
  }
}

}  // namespace

TEST_CASE("the suite covers the whole catalogue", "[conformance]") {
  const std::vector<std::string> names = all_variants();
  for (const char* name : {"sigmoid", "pn:gamma=0", "entmax:alpha=1", "sink:per=head", "rela_morlet", "pn_o",
                           "afa:form=radial:weight=none:output=predict", "sm1_fourier:shape=hat:norm=l2",
                           "sm1_xsa:strength=learned", "pn_fir_rope_c_tau_o_xsa", "afa_fir_xsa",
                           "topk:keep=10", "shortconv_fir_rope_xsa", "sm1_diff"})
    CHECK_THAT(names, Catch::VectorContains(std::string(name)));
}

TEST_CASE("every variant's fused masses are the row sums of its reference", "[conformance]") {
  for (const std::string& name : all_variants()) {
    const AttentionCase made(name, {2, 4, 2, 30, 37, 6}, {.window = 9, .dropout = {0.25, 1}});
    INFO(made.describe());
    internal::AttentionTrace trace;
    AttentionOptions traced = made.options;
    traced.trace = &trace;
    internal::attend_named(made.variant, made.inputs, traced);
    Tensor mass;
    AttentionOptions weighed = made.options;
    weighed.mass = &mass;
    const Tensor y = internal::attend_named(made.variant, made.inputs, weighed);
    if (has_weights(made.variant)) {
      CHECK(largest_in(unsqueeze(mass, 3) - sum(trace.weights, 3)) < 1e-9);
    } else {
      CHECK(sum(equal(mass, mass)).item() == 0);  // all NaN
    }
    CHECK(y.values() == internal::attend_named(made.variant, made.inputs, made.options).values());
  }
}

TEST_CASE("every variant's gradients match finite differences", "[conformance]") {
  for (const std::string& name : all_variants()) {
    for (const AttentionCase& made :
         {AttentionCase(name, {1, 2, 1, 6, 7, 4}), AttentionCase::random(name, 1, 12, 6)}) {
      INFO(made.describe());
      CHECK(internal::trial_gradient_error(made.variant, made.inputs, made.options, 4) < 1e-5);
    }
  }
}

TEST_CASE("every variant's fused form matches its reference", "[conformance]") {
  for (const std::string& name : all_variants()) {
    for (const auto& [seed, longest] : {std::pair{2, 8}, {3, 40}, {4, 130}}) {
      const AttentionCase made = AttentionCase::random(name, seed, longest, 20);
      const internal::Named truth = made.plain();
      made.expect_close(made.fused(), truth, 1e-9);
      made.expect_close(made.fused(DType::f32), truth, 2e-4);
    }
  }
}

TEST_CASE("dropout drops the same weights in both forms, and other ones under another seed",
          "[conformance]") {
  for (const std::string& name : base_variants()) {
    AttentionCase made(name, {2, 2, 1, 35, 100, 4}, {.dropout = {0.3, 7}});
    const internal::Named dropped = made.fused();
    made.expect_close(dropped, made.plain(), 1e-9);
    if (is_scan(made.variant) || largest_in(dropped.at("y")) < 1e-3) continue;
    INFO(name);
    made.options.dropout.seed = 8;
    const double change = internal::relative_error(made.fused().at("y"), dropped.at("y"));
    CHECK((has_weights(made.variant) ? change > 1e-3 : change == 0));
  }
}

TEST_CASE("the GPU matches the CPU in f32", "[conformance][gpu]") {
  use_test_gpu();
  for (const std::string& name : all_variants()) {
    const AttentionCase made = AttentionCase::random(name, 5, 36, 12);
    made.expect_close(made.fused(DType::f32, Device::cuda), made.fused(), 2e-4);
  }
}

TEST_CASE("in bf16 the CPU errs little more than the plain formula does", "[conformance][bf16]") {
  for (const std::string& name : variants_for_gpu())
    expect_right_in_bf16({name, {1, 2, 1, 65, 110, 8}, {.dropout = {name.size() % 2 == 0 ? 0.1 : 0}}},
                         Device::cpu);
}

TEST_CASE("in bf16 the CPU is right at odd sizes, for one query, and with a head cut among threads",
          "[conformance][bf16]") {
  internal::ExecutionContext context;
  const internal::UseContext using_it(context);
  set_threads(3);
  const char* name = GENERATE("sm", "pn_fir_tau", "entmax", "afa", "fox");
  for (const internal::TrialSizes& sizes : {internal::TrialSizes{2, 4, 2, 33, 97, 7, 35},
                                            {1, 2, 2, 1, 131, 64},
                                            {1, 1, 1, 301, 301, 64},
                                            {1, 2, 1, 40, 40, 130, 3}}) {
    AttentionCase made(name, sizes, {.window = sizes.keys == 97 ? 51 : 0});
    if (sizes.batch == 2) made.inputs = internal::with_random_masking(made.variant, made.inputs, Random(1));
    const internal::DeviceTrial trial(made.variant, made.inputs, made.options, DType::bf16, Device::cpu);
    INFO(made.describe());
    CHECK(trial.found.at("dk").dtype() == DType::bf16);
    CHECK(trial.worst_excess() <= trial.slack);
  }
}

TEST_CASE("in bf16 the GPU errs little more than the plain formula does", "[conformance][gpu]") {
  use_test_gpu();
  for (const std::string& name : variants_for_gpu())
    expect_right_in_bf16({name, {1, 2, 1, 65, 70, 8}, {.dropout = {name.size() % 2 == 0 ? 0.1 : 0}}});
}

TEST_CASE("in bf16 the GPU errs little more than the plain formula at every compiled width",
          "[conformance][gpu]") {
  use_test_gpu();
  for (const Index width : {16, 32, 64, 128}) {
    for (const internal::Base& base : internal::all_bases()) {
      if (!has_weights(Variant(base.name))) continue;  // it runs no kernel that is compiled for a width
      // A formula's rule takes seconds to compile at each width, and all share the same skeleton.
      if (base.formula && width > 16 && base.name != "fox" && base.name != "stick") continue;
      expect_right_in_bf16({base.name == "afa" ? base.name : base.name + "_tau", {1, 1, 1, 40, 70, width}});
    }
  }
}

TEST_CASE("in bf16 a row with one dominant key keeps its small gradients", "[conformance][gpu]") {
  use_test_gpu();
  const Device device = GENERATE(Device::cpu, Device::cuda);
  // ds is then the small difference of a and Δ, so Δ must not come from a rounded y. Each query is its own
  // key, which scores about 4 where the others score about 0 ± 1; the gate's gradient would hide the
  // difference.
  for (const char* name : {"sm:gain=3", "pn:gamma=0"}) {
    AttentionCase made(name, {1, 2, 2, 40, 40, 16});
    made.inputs["q"] = made.inputs.at("k");
    made.expect_close(made.fused(DType::bf16, device), made.fused(), 1e-2);
  }
}

TEST_CASE("in bf16 the filter costs a narrow head no accuracy", "[conformance][gpu]") {
  use_test_gpu();
  const Device device = GENERATE(Device::cpu, Device::cuda);
  // Without the rest of the filtered keys, dq is off by about 1e-2. The CPU reads it at any width.
  for (const Index width : {16, device == Device::cpu ? 64 : 10}) {
    const AttentionCase made("pn_fir", {2, 4, 2, 150, 150, width});
    made.expect_close(made.fused(DType::bf16, device), made.fused(), 5e-3);
  }
}

TEST_CASE("zeros, or the wrong sign, fail the check against finite differences", "[conformance]") {
  std::vector<std::string> names = variants_for_gpu();
  names.emplace_back("sm_xsa:strength=learned");
  for (const std::string& name : names) {
    const AttentionCase made(name, {1, 2, 1, 6, 7, 4});
    for (const auto& [result, truth] : made.fused()) {
      if (result == "y" || internal::vanishes(truth, made.inputs)) continue;
      INFO(name << ": " << result);
      const std::string input = result.substr(1);
      const Tensor x = variable(made.inputs.at(input).copy());
      for (const double factor : {0, -1}) {
        const auto output = [&] {
          internal::Named inputs = made.inputs;
          inputs[input] = with_gradient_times(factor, x);
          return internal::attend_named(made.variant, inputs, made.options);
        };
        CHECK(gradient_error(output, {x}, 4) > 1e-5);
      }
    }
  }
}

TEST_CASE("decoding token by token gives what one call gives", "[conformance]") {
  const std::vector<Index> pieces{3, 1, 1, 126, 1, 2, 1};  // long enough for a filter to forget the start
  for (const std::string& name : all_variants()) {
    if (internal::part_that(&internal::Part::reads_future, Variant(name))) continue;
    Random random = Random(6).fork(name);
    AttentionCase made(name, {2, 2, 1, 135, 135, 4}, {.window = random.below(2) * 9});
    made.inputs.erase("dy");
    if (random.below(2) == 0)
      made.inputs["time"] = Tensor::arange(0, 135, DType::f64) + random.uniform({2, 135}, 0, 1, DType::f64);
    made.expect_close(made.decoded(pieces), made.fused(), 1e-9);
  }
}

TEST_CASE("a single query of a wide head, which the CPU multiplies by column, matches its reference",
          "[conformance]") {
  for (const std::string& name : base_variants()) {
    const AttentionCase made(name, {1, 2, 1, 1, 101, 64}, {.window = 99, .dropout = {0.25, 1}});
    made.expect_close(made.fused(DType::f32), made.plain(), 2e-4);
  }
}

TEST_CASE("the GPU decodes token by token too", "[conformance][gpu]") {
  use_test_gpu();
  for (const std::string& name : loaded_and_wrapped_variants()) {
    AttentionCase made(name, {1, 2, 1, 6, 6, 4});
    made.inputs.erase("dy");
    made.expect_close(made.decoded({4, 1, 1}, DType::f32, Device::cuda), made.fused(), 2e-4);
  }
}

TEST_CASE("a constant added to a row moves only the bases that say so", "[conformance]") {
  const auto moved_by = [](const std::string& name, double amount) {
    const AttentionCase made(name, {1, 2, 2, 40, 100, 5});
    return internal::relative_error(with_scores_shifted(made, amount).fused().at("y"),
                                    with_scores_shifted(made, 0).fused().at("y"));
  };
  for (const char* name : {"sm", "sparsemax", "entmax", "entmax:alpha=1.2", "pn_c"})
    CHECK(std::max(moved_by(name, 30), moved_by(name, -30)) < 1e-11);
  for (const char* name : {"sm1", "sink", "pn", "softpick", "rela"}) CHECK(moved_by(name, -2) > 1e-2);

  for (const auto& result : with_scores_shifted({"pn_tau", {1, 2, 2, 40, 100, 5}}, -30).fused(DType::f32)) {
    INFO("a dead row's " << result.first);
    CHECK(largest_in(result.second) == 0);
  }
}

TEST_CASE("rows sum to 1, or under pn to their gate", "[conformance]") {
  const internal::TrialSizes sizes{1, 2, 2, 40, 100, 5};
  for (const char* name : {"sm", "sparsemax", "entmax", "entmax:alpha=1.2", "pn:gamma=0:p=3"})
    CHECK(largest_in(fused_row_sums({name, sizes}) - 1) < 1e-9);

  const AttentionCase made("pn_tau", sizes);
  internal::AttentionTrace trace;
  internal::attend_named(made.variant, made.inputs, {.trace = &trace});
  const Tensor positive = trace.seen * relu(trace.scores), peak = amax(positive, -1);
  const Tensor mass = sum(pow(positive, 10), -1);
  CHECK(largest_in(fused_row_sums(made) - peak / (peak + 0.5) * mass / (mass + 1e-12)) < 1e-12);
}

TEST_CASE("xsa leaves nothing along the own value, and o nothing of an absent token", "[conformance]") {
  for (const std::string& name : loaded_variants()) {
    INFO(name);
    const AttentionCase made(name, {2, 2, 2, 40, 40, 6});
    const Tensor y = made.fused().at("y");
    CHECK(largest_in(y) > 1e-3);
    CHECK(largest_in(dot(y, made.inputs.at("v"))) < 1e-12);
    if (!internal::part_that(&internal::Part::reads_presence, made.variant)) continue;
    const Tensor absent = reshape(equal(made.inputs.at("presence"), 0), {2, 1, 40, 1});
    CHECK(sum(absent).item() > 0);
    CHECK(largest_in(y * absent) == 0);
  }
}

}  // namespace tacet::testing
