// What a model's settings make of each layer.
#include <catch2/catch.hpp>

#include "apps/check/audit.h"
#include "engine/check.h"
#include "nn/train/presets.h"

namespace tacet::testing::model_settings {
namespace {

ModelConfig modern(const std::string& attention) {
  ModelConfig config = find_preset("modern").recipe.model;
  config.vocabulary = 9;
  config.attention = attention;
  return config;
}

TEST_CASE("rope positions go to every layer that does not say otherwise", "[model_config]") {
  ModelConfig config = modern("pn_fir_tau:p=8/sm_rope/afa/alibi");
  CHECK(config.resolved() == "pn_fir_tau_rope:p=8/sm_rope/afa/alibi");
  CHECK_FALSE(config.has_position_table());

  config.attention = "sm/sm_rope/sm:theta=7/afa";
  config.rope_theta = 1e5;
  CHECK(config.resolved() == "sm_rope:theta=100000/sm_rope:theta=100000/sm_rope:theta=7/afa");

  config = modern("reads/says/sm_nope/afa_nope");
  config.formulas = {{"reads", "softmax(s - lag)"}, {"says", "w = softmax(s); own_positions = 1"}};
  CHECK(config.resolved() == "reads_rope/says/sm_nope/afa_nope");
  CHECK_THROWS_WITH(modern("sm_rope_nope").variants(), Catch::Contains("keep one"));
  config.formulas["says"] = "own_positions = 2; softmax(s)";
  CHECK_THROWS_WITH(config.variants(), Catch::Contains("0 or 1"));
  config.formulas["says"] = "own_position = 1; softmax(s)";
  CHECK_THROWS_WITH(config.variants(), Catch::Contains("did you mean 'own_positions'"));
}

TEST_CASE("there is a position table unless every layer says otherwise", "[model_config]") {
  const auto has_table = [](const std::string& attention) {
    const Formulas formulas{{"reads", "softmax(s - lag)"}};
    return ModelConfig{.vocabulary = 9, .attention = attention, .formulas = formulas}.has_position_table();
  };
  CHECK(has_table("reads"));
  CHECK(has_table("sm_rope/sm"));
  CHECK_FALSE(has_table("sm_rope/reads_nope/alibi/afa"));
}

TEST_CASE("a pattern of names repeats if it divides the layers", "[model_config]") {
  CHECK(modern("sm/sm_nope").resolved() == "sm_rope/sm_nope/sm_rope/sm_nope");
  CHECK_THROWS_WITH(modern("sm/sm/sink").variants(), Catch::Contains("3 variants for 4 layers"));
  CHECK(internal::shortest_pattern("a/b/a/b") == "a/b");
  CHECK(internal::shortest_pattern("a/a/a") == "a");
  CHECK(internal::shortest_pattern("a/aa/a") == "a/aa/a");
}

TEST_CASE("under trained weights only words change a layer's rope", "[model_config]") {
  const ModelConfig trained = modern("sm:theta=500/alibi");
  const auto swapped = [&](const std::string& attention) {
    return internal::shortest_pattern(internal::with_attention(trained, attention).resolved());
  };
  CHECK(swapped("sink") == "sink_rope:theta=500/sink_nope");
  CHECK(swapped("fox") == "fox_rope:theta=500/fox");
  CHECK(swapped("sm_rope") == "sm_rope:theta=500/sm_rope");
  CHECK(swapped("sm_nope") == "sm_nope");
  CHECK(swapped("afa") == "afa");
}

TEST_CASE("each layer has its own window", "[model_config]") {
  ModelConfig config = modern("sm");
  const auto first_token_reaches_last = [&](const std::vector<Index>& windows) {
    config.windows = windows;
    Transformer model(config);
    model.initialise(0, Device::cpu, DType::f64);
    const auto last = [&](std::int32_t first) {
      return model.hidden(Tensor::from(std::vector<std::int32_t>{first, 1, 2, 3}, {1, 4})).values().back();
    };
    return last(4) != last(5);
  };
  CHECK(first_token_reaches_last({1, 3, 1, 2}));  // two places, and then one more
  CHECK_FALSE(first_token_reaches_last({1, 3, 1, 1}));
  CHECK(first_token_reaches_last({1, 1, 0, 1}));
  CHECK_THROWS_WITH(first_token_reaches_last({1, 1}), Catch::Contains("one for each layer"));
}

TEST_CASE("O-closure keeps zero tokens inert in every kind of block", "[model_config]") {
  ModelConfig config = modern("sm_o");
  config.layers = 2;
  config.heads = 2;
  config.width = 8;
  config.biases = config.attention_biases = config.wide_start = true;
  config.mlp = GENERATE(nn::MlpKind::swiglu, nn::MlpKind::relu2, nn::MlpKind::none);
  Transformer model(config);
  model.initialise(0, Device::cpu, DType::f64);
  const std::vector<apps::Finding> findings = apps::audit_claims(model, 0);
  const auto inert = std::ranges::find(findings, std::string("null_inert"), &apps::Finding::key);
  CHECK(inert->value <= inert->limit);
}

}  // namespace
}  // namespace tacet::testing::model_settings
