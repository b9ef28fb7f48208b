// What a model's settings make of each layer.
#include <catch2/catch.hpp>

#include "apps/check/audit.h"
#include "engine/check.h"
#include "nn/runs/weights.h"
#include "nn/train/presets.h"

namespace tacet::testing::model_settings {
namespace {

std::string layer_names(const ModelConfig& config) {
  std::vector<std::string> names;
  for (const Variant& variant : config.variants()) names.push_back(variant.name());
  return listed(names, " ");
}

ModelConfig modern(const std::string& attention) {
  ModelConfig config = find_preset("modern").recipe.model;
  config.vocabulary = 9;
  config.attention = attention;
  return config;
}

TEST_CASE("rope positions go to every layer that knows nothing of order", "[model_config]") {
  ModelConfig config = modern("pn_fir_tau:p=8/sm_rope/afa/alibi");
  CHECK(layer_names(config) == "pn_fir_tau_rope:p=8 sm_rope afa alibi");
  CHECK_FALSE(config.has_position_table());

  config.attention = "sm/sm_rope/sm:theta=7/afa";
  config.rope_theta = 1e5;
  CHECK(layer_names(config) == "sm_rope:theta=100000 sm_rope:theta=100000 sm_rope:theta=7 afa");
}

TEST_CASE("another attention under trained weights keeps their rope and its theta", "[model_config]") {
  const ModelConfig swapped = internal::with_attention(modern("sm:theta=500"), "sink");
  CHECK(swapped.variants()[3].name() == "sink_rope:theta=500");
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
