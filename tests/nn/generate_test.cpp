#include "nn/models/generate.h"

#include <catch2/catch.hpp>
#include <cmath>

#include "engine/error.h"
#include "nn/layers/rounded_weights.h"
#include "nn/models/token_scores.h"
#include "ops/attention/core/catalogue.h"
#include "ops/elementwise.h"
#include "ops/view.h"
#include "tests/support/attention_cases.h"

namespace tacet::testing {
namespace {

/// Large weights, so that attention is far from uniform and a wrong key shows.
void start_lively(Transformer& model) {
  model.initialise(1, Device::cpu, DType::f64);
  for (const auto& [name, tensor] : model.parameters().tensors()) {
    if (name.ends_with(".weight") || name == "embedding" || name == "positions")
      tensor.assign(Random(2).fork(name).normal(tensor.shape(), 0.4));
    else if (name.find(".attention.") !=
             std::string::npos)  // a filter starts as the identity, and a table at 0
      tensor.assign(detach(tensor) + Random(2).fork(name).normal(tensor.shape(), 0.2));
  }
}

/// Feeds pieces of these sizes, and compares each answer with a pass over the whole context.
void check_decoding(const ModelConfig& config, const std::vector<Index>& pieces) {
  INFO(config.attention << ", window " << config.window);
  Transformer model(config);
  start_lively(model);
  const NoRecording no_recording;
  Decoder decoder(model, true);
  Random random(4);
  Index wrong = 0;
  for (const Index count : pieces) {
    std::vector<std::int32_t> ids(count);
    for (std::int32_t& id : ids) id = static_cast<std::int32_t>(random.below(config.vocabulary));
    const std::vector<double> cached = decoder.feed(ids).values();
    const auto length = static_cast<Index>(decoder.context().size());
    std::vector<Tensor> masses;
    const Tensor logits = model.logits(Tensor::from(decoder.context(), {1, length}), {.masses = &masses});
    const std::vector<double> whole = slice(logits, 1, length - 1, 1).values();
    for (std::size_t i = 0; i < whole.size(); ++i) wrong += std::abs(cached.at(i) - whole[i]) < 1e-6 ? 0 : 1;
    if (!has_weights(config.variants()[0])) continue;
    const std::vector<double> last = slice(internal::masses_by_token(masses), 1, length - 1, 1).values();
    CHECK_THAT(decoder.masses().values(), Catch::Approx(last).margin(1e-6));
  }
  CHECK(wrong == 0);
}

ModelConfig decoding_config(const std::string& attention, Index length = 16) {
  return {.vocabulary = 11,
          .length = length,
          .layers = 2,
          .heads = 4,
          .width = 16,
          .kv_heads = 2,
          .attention = attention};
}

}  // namespace

TEST_CASE("a long sample has the numbers of a short one, whether or not bf16 holds the weights",
          "[generate]") {
  Transformer model(decoding_config("pn_fir_tau"));
  model.initialise(1);
  const bool fits_bf16 = GENERATE(false, true);
  const Tensor& weights = model.parameters().flat();
  if (fits_bf16) weights.assign(weights.copy(DType::bf16, Device::cpu));
  CHECK(internal::loses_nothing_in_bf16(model.parameters()) == fits_bf16);
  const auto first_ten_of = [&](Index count) {
    std::vector<double> seen;
    generate_with_masses(model, {1, 2}, count, 11, {}, Random(3),
                         [&](const DrawnToken& token) { seen.push_back(token.log_probability); });
    seen.resize(10);
    return seen;
  };
  CHECK(first_ten_of(100) == first_ten_of(10));
}

TEST_CASE("cached and uncached logits agree for every causal variant", "[generate]") {
  std::vector<std::string> names{
      "pn_fir_tau", "pn_fir_c_o", "sm_fir_rope_xsa",       "sm_xsa:strength=learned",     "sm_rope/pn_fir",
      "pn:warm=10", "afa_xsa",    "sm_partrope:share=0.5", "shortconv/sm_diff_canon_vres"};
  for (const internal::Base& base : internal::all_bases()) names.push_back(base.name);
  for (const internal::Part& part : internal::all_parts()) {
    if (part.name != "fourier") names.push_back("pn_" + part.name);
  }
  for (const internal::Part& part : internal::bundled_parts()) names.push_back("pn_" + part.name);
  for (const std::string form : {"isotropic", "tensor", "radial", "recursive"}) {
    for (const char* output : {"estimate", "innovation", "predict"})
      names.push_back("afa:form=" + form + ":output=" + output);
  }
  for (const std::string& name : names) {
    for (const Index window : {0, 3}) {
      ModelConfig config = decoding_config(name);
      const Variant first = config.variants()[0];
      if (window > 0 && (is_scan(first) || !has_weights(first))) continue;  // these have no window
      config.window = window;
      check_decoding(config, {3, 1, 1, 4, 1, 5, 1, 1, 1});
    }
  }
  for (const char* name : {"sm_morlet", "pn_fir_c", "afa"})
    check_decoding(decoding_config(name, 140), {127, 1, 1, 9});
}

TEST_CASE("a full context keeps its last half", "[generate]") {
  Transformer model(decoding_config("sm", 4));
  model.initialise(0);
  Decoder decoder(model);
  decoder.feed({0, 1, 2, 3, 4, 5});
  CHECK(decoder.context() == std::vector{2, 3, 4, 5});
  decoder.feed({6});
  CHECK(decoder.context() == std::vector{5, 6});
  CHECK_THROWS_AS(decoder.feed({11}), Error);
  check_decoding(decoding_config("sm", 1), {1, 1, 2});
}

TEST_CASE("a model that reads the future cannot decode", "[generate]") {
  CHECK_THROWS_WITH(Decoder(Transformer(decoding_config("sm/sm_fourier"))),
                    Catch::Contains("reads the future"));
  ModelConfig encoder = decoding_config("sm");
  encoder.causal = false;
  CHECK_THROWS_WITH(Decoder(Transformer(encoder)), Catch::Contains("masked"));
}

TEST_CASE("tokens are drawn with the probabilities that the settings leave", "[generate]") {
  const std::vector<float> logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  const std::vector<std::pair<Sampling, std::vector<double>>> cases{
      {{}, {0.1, 0.4, 0.2, 0.3}},
      {{.temperature = 0}, {0, 1, 0, 0}},
      {{.temperature = 1e-300}, {0, 1, 0, 0}},
      {{.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}},
      {{.top_k = 2}, {0, 4 / 7.0, 0, 3 / 7.0}},
      {{.top_k = 9}, {0.1, 0.4, 0.2, 0.3}},
      {{.top_p = 0.75}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}},
      {{.top_k = 2, .top_p = 0.5}, {0, 1, 0, 0}}};
  Random random(5);
  for (const auto& [sampling, expected] : cases) {
    std::vector<double> shares(4);
    for (int i = 0; i < 10000; ++i) shares.at(sampling.draw(logits, random)) += 1e-4;
    for (int id = 0; id < 4; ++id)
      CHECK(shares[id] == Approx(expected[id]).margin(expected[id] > 0 ? 0.02 : 0));
  }
  CHECK_THROWS_WITH(Sampling().draw({0, NAN}, random), Catch::Contains("not finite"));
}

}  // namespace tacet::testing
