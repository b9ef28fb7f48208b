// Importing a made-up GPT-2, and sampling from it. The expected numbers are those of `transformers`.
#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "engine/io/safetensors.h"
#include "nn/data/corpus.h"
#include "nn/runs/run.h"
#include "nn/tokenizers/unicode.h"
#include "tests/support/program.h"
#include "tests/support/samples.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing {
namespace {

/// `settings` are added to config.json, and override what it has.
std::string write_gpt2_folder(const TempFolder& folder,
                              const std::map<std::string, Tensor>& tensors = sample_gpt2_tensors(),
                              const std::string& settings = "") {
  std::string config = sample_gpt2_config();
  folder.write("gpt2/config.json", config.insert(config.size() - 1, settings.empty() ? "" : "," + settings));
  folder.write("gpt2/vocab.json", sample_vocab_json());
  folder.write("gpt2/merges.txt", sample_merges());
  save_tensors(folder / "gpt2/model.safetensors", tensors);
  return folder / "gpt2";
}

}  // namespace

TEST_CASE("an imported GPT-2 gives the logits of transformers, however its tensors are named", "[gpt2]") {
  std::map<std::string, Tensor> prefixed{
      {"transformer.h.0.attn.bias", Tensor::zeros({1, 1, 16, 16}, DType::u8)},
      {"transformer.h.0.attn.masked_bias", Tensor::full({}, -1e4)},
      {"lm_head.weight", sample_gpt2_tensors().at("wte.weight")}};
  for (const auto& [name, tensor] : sample_gpt2_tensors()) prefixed["transformer." + name] = tensor;
  std::map<std::string, Tensor> wrapped;  // by DDP, torch.compile and a trainer
  for (const auto& [name, tensor] : prefixed) wrapped["module._orig_mod.model." + name] = tensor;
  const std::vector<double> expected{2.372850, 1.895633, -3.924187, -0.208160, -2.570942, -1.182439};

  for (const auto& tensors : {sample_gpt2_tensors(), prefixed, wrapped}) {
    const TempFolder folder;
    run_tacet_json({"import", write_gpt2_folder(folder, tensors), "--out", folder / "run"});
    const Run run = load_run(folder / "run");
    const std::vector<double> logits =
        run.model->logits(Tensor::from(run.tokenizer->encode("the the"), {1, 3})).values();
    for (std::size_t id = 0; id < expected.size(); ++id)
      CHECK(logits.at(2 * sample_vocabulary + id) == Approx(expected[id]).epsilon(0).margin(2e-5));
  }
}

TEST_CASE("import refuses, by name, what it would compute differently", "[gpt2]") {
  const TempFolder folder;
  const auto import_with = [&](const std::map<std::string, Tensor>& tensors, const std::string& settings) {
    return run_tacet({"import", write_gpt2_folder(folder, tensors, settings), "--out", folder / "run"});
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("model_type":"t5")", "model_type"},
      {R"("activation_function":"relu")", "activation_function"},
      {R"("n_inner":16)", "mlp.c_fc.weight"},
      {R"("layer_norm_epsilon":0)", "layer_norm_epsilon"},
      {R"("scale_attn_by_inverse_layer_idx":true)", "scale_attn_by_inverse_layer_idx"},
      {R"("n_head":-2)", "n_head"},
      {R"("n_embd":1000000)", "wte.weight"},
      {R"("n_layer":2)", "h.1.ln_1.weight"},
      {R"("vocab_size":100)", "vocab_size"},
      {R"("tie_word_embeddings":false)", "lm_head.weight"},
      {"]", "config.json"}};
  for (const auto& [settings, cause] : cases) {
    INFO(settings);
    CHECK(import_with(sample_gpt2_tensors(), settings).refused(cause));
  }
  for (const char* extra : {"score.weight", "lm_head.weight"}) {
    std::map<std::string, Tensor> tensors = sample_gpt2_tensors();
    tensors[extra] = Tensor::zeros({sample_vocabulary, 8});
    CHECK(import_with(tensors, "").refused(extra));
  }
  CHECK_FALSE(holds_run(folder / "run"));

  CHECK(import_with(sample_gpt2_tensors(), R"("n_inner":32)").status == 0);
  CHECK(import_with(sample_gpt2_tensors(), "").refused("--force"));
  CHECK(
      run_tacet({"import", folder / "gpt2", "--out", folder / "gpt2/.", "--force"}).refused("name another"));
}

TEST_CASE("sample continues a prompt, repeats by seed, and prints only whole characters", "[sample]") {
  const TempFolder folder;
  const std::string run = folder / "run";
  run_tacet_json({"import", write_gpt2_folder(folder), "--out", run});
  const apps::Json greedy =
      run_tacet_json({"sample", run, "--prompt", "the the", "--tokens", "3", "--temperature", "0"});
  CHECK(greedy["prompt_ids"] == apps::Json{116, 256, 258});
  CHECK(greedy["ids"] == apps::Json{165, 165, 165});

  const std::vector<std::string> drawn{"sample", run, "--prompt", "é", "--tokens", "60", "--seed", "1"};
  const std::string text = run_tacet_json(drawn)["text"], printed = run_tacet(drawn).out;
  CHECK(printed == "é" + text + "\n");
  CHECK(internal::valid_utf8_prefix(printed) == printed.size());
  CHECK(run_tacet_json({"sample", run, "--prompt", "é", "--tokens", "60", "--seed", "2"})["text"] != text);
  CHECK(run_tacet_json({"sample", run, "--tokens", "0"})["prompt_ids"] == apps::Json::array({10}));

  CHECK(run_tacet({"sample", run, "--temperature", "-1"}).refused("temperature"));
  CHECK(run_tacet({"sample", run, "--top-p", "0"}).refused("top-p"));
  CHECK(run_tacet({"sample", run, "--tokens", "-1"}).refused("--tokens"));
  CHECK(run_tacet({"sample", run, "--attention", "sm_fourier"}).refused("reads the future"));
}

TEST_CASE("sample names a missing character, and never draws a spare id", "[sample]") {
  const TempFolder folder;
  Transformer model({.vocabulary = 50, .length = 8, .layers = 1, .width = 8});
  model.initialise(0);
  write_run(folder / "run", model, *load_corpus(folder.write("text", "ab")).tokenizer);
  CHECK(run_tacet({"sample", folder / "run", "--prompt", "ab€"}).refused("'€'"));
  const std::string text = run_tacet_json({"sample", folder / "run", "--tokens", "20"})["text"];
  CHECK(text.size() == 20);
}

}  // namespace tacet::testing
