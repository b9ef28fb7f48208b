// Scores token by token, and the probes that are fitted to them.
#include <catch2/catch.hpp>
#include <cmath>
#include <numeric>

#include "nn/models/calibration.h"
#include "nn/train/evaluate.h"
#include "ops/reduce.h"
#include "tests/emulator/gpu.h"

namespace tacet::testing::token_by_token {
namespace {

ModelConfig silent_model(const std::string& attention) {
  return {.vocabulary = 5,
          .length = 6,
          .layers = 2,
          .heads = 2,
          .width = 8,
          .attention = attention,
          .wide_start = true};
}

const TokenSequence some_tokens({0, 3, 1, 4, 4, 2, 0, 1, 3, 2}, 5);

TEST_CASE("token scores are those of the logits, and average to the loss", "[token_scores]") {
  Transformer model(silent_model("sm/pn_fir_tau"));
  model.initialise(1);
  const TokenScores scores = score_tokens(model, some_tokens);
  REQUIRE(scores.ids == some_tokens.ids(1, 9));
  CHECK(std::accumulate(scores.loss.begin(), scores.loss.end(), 0.0) / 9 ==
        Approx(evaluate(model, some_tokens).loss));

  const std::vector<double> chances =
      softmax(model.logits(Tensor::from(some_tokens.ids(0, 6), {1, 6}))).values();
  for (Index t = 0; t < 6; ++t) {
    const auto row = chances.begin() + 5 * t;
    const double entropy =
        std::accumulate(row, row + 5, 0.0, [](double sum, double p) { return sum - p * std::log(p); });
    CHECK(scores.entropy[t] == Approx(entropy).margin(1e-5));
    CHECK(scores.top_probability[t] == Approx(*std::max_element(row, row + 5)));
    CHECK((scores.correct[t] == 1) == (std::max_element(row, row + 5) - row == scores.ids[t]));
    CHECK(scores.masses[4 * t + 1] == Approx(1));  // the first layer is softmax
    CHECK(scores.masses[4 * t + 2] < 0.99);
  }
}

TEST_CASE("the GPU gives the masses of the CPU", "[token_scores][gpu]") {
  use_test_gpu();
  const std::string attention = GENERATE("sink/pn_fir_tau", "afa/afa:form=recursive");
  const auto masses_on = [&](Device device, DType dtype) {
    Transformer model(silent_model(attention));
    model.initialise(1, device, dtype);
    return score_tokens(model, some_tokens).masses;
  };
  const std::vector<float> truth = masses_on(Device::cpu, DType::f64);
  CHECK_THAT(masses_on(Device::cuda, DType::f32), Catch::Approx(truth).margin(1e-4));
  CHECK_THAT(masses_on(Device::cuda, DType::bf16), Catch::Approx(truth).margin(3e-2));
}

/// A wrong token moves the entropy and one head's mass by these many standard deviations. The other head's
/// is 1.
TokenScores with_signals(double in_entropy, double in_mass) {
  Random random(0);
  TokenScores scores;
  for (int i = 0; i < 20000; ++i) {
    const bool is_wrong = random.uniform() < 0.3;
    scores.ids.push_back(0);
    scores.correct.push_back(is_wrong ? 0 : 1);
    scores.entropy.push_back(static_cast<float>(random.normal() + (is_wrong ? in_entropy : 0)));
    scores.top_probability.push_back(0.5F);
    scores.masses.push_back(static_cast<float>(1 + 1e-7 * (is_wrong ? 1 : 0)));  // only rounding
    scores.masses.push_back(static_cast<float>(0.1 * (random.normal() - (is_wrong ? in_mass : 0))));
  }
  return scores;
}

TEST_CASE("probes find the signal that is there, and no other", "[token_scores]") {
  const auto of_gaussians = [](double distance) {
    return Approx(std::erfc(-distance / 2) / 2).margin(0.015);
  };
  const Calibration both = calibrate(with_signals(1, 2));
  CHECK(both.auroc_confidence == of_gaussians(1));
  CHECK(both.auroc_mass == of_gaussians(2));
  CHECK(both.auroc_both == of_gaussians(std::hypot(1, 2)));
  CHECK(calibrate(with_signals(1, 0)).auroc_mass == of_gaussians(0));
  CHECK(calibrate(with_signals(0, 100)).auroc_mass == 1);
}

TEST_CASE("a probe is judged on tokens that it has not seen", "[token_scores]") {
  TokenScores scores = with_signals(0, 100);
  for (Index i = scores.size() / 2; i < scores.size(); ++i) scores.correct[i] ^= 1U;
  CHECK(calibrate(scores).auroc_mass == 0);
  std::fill(scores.correct.begin(), scores.correct.begin() + scores.size() / 2, 1);
  CHECK_THROWS_WITH(calibrate(scores), Catch::Contains("both outcomes"));
}

}  // namespace
}  // namespace tacet::testing::token_by_token
