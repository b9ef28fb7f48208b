// Export, and import of the Llama family. tests/peers/models.py holds the same to transformers itself.
#include <catch2/catch.hpp>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/safetensors.h"
#include "nn/models/causality.h"
#include "nn/runs/run.h"
#include "ops/elementwise.h"
#include "ops/view.h"
#include "tests/support/small_training.h"

namespace tacet::testing {
namespace {

class Exporting : public SmallTraining {
 public:
  /// Trains @run, and returns the model_type of @model.
  std::string train_and_export(const std::string& flags) const {
    run_tacet_json(train(flags + " --out @run"));
    return run_tacet_json(words("export @run --out @model")).at("model_type");
  }

  /// `settings` are added to a copy of @model's config.json, and override what it has.
  Outcome import_with(const std::string& settings) const {
    std::filesystem::remove_all(*this / "changed");
    std::filesystem::copy(*this / "model", *this / "changed");
    apps::Json config = apps::Json::parse(read("model/config.json"));
    config.update(apps::Json::parse("{" + settings + "}"));
    write("changed/config.json", config.dump());
    return run_tacet(words("import @changed --out @back --force"));
  }

  ModelConfig imported_with(const std::string& settings) const {
    const Outcome outcome = import_with(settings);
    INFO(outcome.err);
    REQUIRE(outcome.status == 0);
    return load_run(*this / "back").recipe.model;
  }

  Tensor logits_of(const std::string& name) const {
    const Run run = load_run(*this / name);
    return detach(run.model->logits(Tensor::from(run.tokenizer->encode("3 and 4 "), {1, 8})));
  }
};

}  // namespace

TEST_CASE_METHOD(Exporting, "an exported run comes back as the same function, and then as the same weights",
                 "[hugging_face]") {
  const auto chosen = GENERATE(table<std::string, std::string>(
      {{"--preset tiny", "gpt2"},
       {"--preset spectral --kv-heads 1 --mlp relu2 --mlp-width 10 --positions none --attention sm:gain=3",
        "gpt2"},
       {"--preset modern --kv-heads 1 --head-width 6 --window 3/0 --attention sm:gain=3:theta=50", "qwen3"},
       {"--preset spectral --norm rms --mlp swiglu --attention sm_rope", "llama"},
       {"--preset modern --qk-norm off --attention sm/sm_nope --window 0/3", "smollm3"}}));
  const auto& [flags, type] = chosen;
  INFO(flags);
  CHECK(train_and_export(flags) == type);
  run_tacet_json(words("import @model --out @back"));
  CHECK(largest_magnitude(logits_of("back") - logits_of("run")) < 1e-5 * largest_magnitude(logits_of("run")));

  run_tacet_json(words("export @back --out @again"));
  CHECK((read("again/model.safetensors") == read("model/model.safetensors")));
}

TEST_CASE_METHOD(Exporting, "a head's halves are our neighbours", "[hugging_face]") {
  train_and_export("--preset modern");
  const std::vector<double> ours =
      load_tensors(*this / "run/best.safetensors").at("blocks.0.q_norm.gain").values();
  CHECK(
      load_tensors(*this / "model/model.safetensors").at("model.layers.0.self_attn.q_norm.weight").values() ==
      std::vector{ours[0], ours[2], ours[4], ours[6], ours[1], ours[3], ours[5], ours[7]});
}

TEST_CASE_METHOD(Exporting, "export gives the reason for what transformers cannot express",
                 "[hugging_face]") {
  const auto chosen = GENERATE(
      table<std::string, std::string>({{"--attention sm/sm_fir", "sm_fir"},
                                       {"--attention sink", "sink"},
                                       {"--objective masked", "masked"},
                                       {"--mlp none", "no MLP"},
                                       {"--positions rope", "rope"},
                                       {"--window 3", "window"},
                                       {"--qk-norm on", "QK-norm"},
                                       {"--norm rms", "rope"},
                                       {"--preset modern --mlp gelu", "swiglu"},
                                       {"--preset modern --attention sm/sm_nope", "rope in every layer"},
                                       {"--preset modern --qk-norm off --window 3", "window"},
                                       {"--preset modern --window 2/3", "one size"},
                                       {"--preset modern --attention sm:theta=9/sm", "theta"}}));
  const auto& [flags, cause] = chosen;
  INFO(flags);
  run_tacet_json(train(flags + " --steps 1 --out @run"));
  CHECK(run_tacet(words("export @run --out @model")).refused(cause));
  CHECK_FALSE(std::filesystem::exists(*this / "model"));
}

TEST_CASE_METHOD(Exporting, "export replaces only an export, and only when asked", "[hugging_face]") {
  train_and_export("");
  const auto before = files("run");
  CHECK(run_tacet(words("export @run --out @model")).refused("--force"));
  CHECK(run_tacet(words("export @run --out @model --force")).status == 0);
  CHECK(run_tacet(words("export @run --out @run --force")).refused("no export writes"));
  CHECK((files("run") == before));
  CHECK(run_tacet(words("import @run --out @back")).refused("a run already"));
}

TEST_CASE_METHOD(Exporting, "an export that fails leaves the earlier one whole, and can be run again",
                 "[hugging_face]") {
  train_and_export("");
  const auto before = files("model");
  run_tacet_json(train("--tokenizer byte --width 64 --steps 1 --out @other"));
  // No file may pass 64 KiB, which only the weights do. Unless it is ignored, the signal kills the program.
  const std::string ending = GENERATE("trap '' XFSZ;", "");
  const std::string command =
      fmt::format("ulimit -c 0; ulimit -f 128; {} '{}' export '{}' --out '{}' --force 2>/dev/null", ending,
                  TACET_PROGRAM_PATH, *this / "other", *this / "model");
  CHECK(std::system(command.c_str()) != 0);  // NOLINT(cert-env33-c)
  for (const auto& [name, bytes] : before) CHECK((read("model/" + name) == bytes));

  write("model/model.safetensors.partial", "as an older release left it");
  run_tacet_json(words("export @other --out @model --force"));
  run_tacet_json(words("export @other --out @fresh"));
  CHECK((files("model") == files("fresh")));
}

TEST_CASE_METHOD(Exporting, "a Llama's settings are honoured, or refused by name", "[hugging_face]") {
  train_and_export("--preset modern");
  CHECK(imported_with(R"("rope_parameters":null,"rope_theta":5e5,"rope_scaling":null)").rope_theta == 5e5);
  CHECK(imported_with(R"("rope_parameters":{"rope_theta":7})").rope_theta == 7);
  CHECK(imported_with(R"("rope_parameters":{"rope_theta":7},"rope_scaling":{})").rope_theta == 7);
  const std::string scaled = R"({"rope_type":"llama3","factor":32,"low_freq_factor":2,"high_freq_factor":3,
                                 "original_max_position_embeddings":5})";
  for (const char* key : {"rope_scaling", "rope_parameters"})
    CHECK(imported_with(fmt::format(R"("{}":{})", key, scaled)).rope_scaling == RopeScaling{32, 2, 3, 5});
  CHECK(imported_with(R"("tacet":{"variants":["sm","sm"]})").attention == "sm");
  CHECK(imported_with(R"("rms_norm_eps":1e-3)").norm_epsilon == 1e-3);
  CHECK(imported_with(R"("sliding_window":4,"max_window_layers":0)").windows.empty());
  CHECK(imported_with(R"("use_sliding_window":true,"sliding_window":4,"max_window_layers":1)").windows ==
        std::vector<Index>{0, 4});

  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("rope_scaling":{"rope_type":"llama3","factor":32})", "rope_scaling.low_freq_factor"},
      {R"("rope_scaling":{"type":"linear","factor":2})", "rope_scaling.type"},
      {R"("rope_parameters":{"rope_type":"yarn"})", "rope_parameters.rope_type"},
      {R"("partial_rotary_factor":0.5)", "partial_rotary_factor"},
      {R"("hidden_act":"gelu")", "hidden_act"},
      {R"("layer_types":["full_attention","linear_attention"])", "layer_types"},
      {R"("layer_types":["full_attention"])", "layer_types"},
      {R"("quantization_config":{"bits":4})", "quantization_config"},
      {R"("model_type":"qwen3_moe")", "model_type"},
      {R"("model_type":"gemma3")", "tacet.patch"},
      {R"("tacet":{"variants":["sm","sm_xsa"],"has_tensors":false})", "sm_xsa"},
      {R"("tacet":{})", "tacet.patch"},
      {R"("model_type":"llama")", "k_norm.weight"},
      {R"("attention_bias":true)", "q_proj.bias"},
      {R"("num_key_value_heads":1)", "k_proj.weight"},
      {R"("head_dim":7)", "even"},
      {R"("tie_word_embeddings":"yes")", "tie_word_embeddings"}};
  for (const auto& [settings, cause] : cases) {
    INFO(settings);
    CHECK(import_with(settings).refused(cause));
  }
}

TEST_CASE_METHOD(Exporting, "shards give the model of the whole file", "[hugging_face]") {
  train_and_export("--preset modern");
  std::map<std::string, std::map<std::string, Tensor>> shards;
  apps::Json index;
  for (const auto& [name, tensor] : load_tensors(*this / "model/model.safetensors")) {
    const std::string shard = fmt::format("{}.safetensors", name.size() % 3);
    shards[shard][name] = tensor;
    index["weight_map"][name] = shard;
  }
  for (const auto& [name, tensors] : shards) save_tensors(*this / ("model/" + name), tensors);
  std::filesystem::remove(*this / "model/model.safetensors");
  CHECK(import_with("").refused("index.json"));
  write("model/model.safetensors.index.json", index.dump());
  imported_with("");
  CHECK(logits_of("back").values() == logits_of("run").values());

  shards.begin()->second.begin()->second.fill(NAN);
  save_tensors(*this / ("model/" + shards.begin()->first), shards.begin()->second);
  CHECK(import_with("").refused("not finite"));
  std::filesystem::remove(*this / ("model/" + shards.begin()->first));
  CHECK(import_with("").refused("lacks the shard"));
}

}  // namespace tacet::testing
