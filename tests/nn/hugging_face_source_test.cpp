// What import, fine-tuning and export keep of a Hugging Face folder.
#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/support/samples.h"
#include "tests/support/small_training.h"

namespace tacet::testing::round_trip {
namespace {

using Json = nlohmann::json;

constexpr const char* small_llama = "--preset modern --qk-norm off --length 300 --batch 1";

class RoundTrip : public SmallTraining {
 public:
  Json json(const std::string& name) const { return Json::parse(read(name)); }

  void patch(const std::string& name, const std::string& changes) const {
    Json file = json(name);
    file.merge_patch(Json::parse(changes));
    write(name, file.dump());
  }

  /// Makes @source, a chat model, and imports it as @imported.
  void import_chat_model(const std::string& flags, const std::string& settings = "{}") const {
    std::string text;
    for (int copy = 0; copy < 5; ++copy) text += read("text.txt");
    write("text.txt", text);
    write("pairs/vocab.json", sample_vocab_json());
    write("pairs/merges.txt", sample_merges());
    write("pairs/tokenizer_config.json", R"({"added_tokens_decoder":{
      "264":{"content":"<think>","normalized":false,"special":false},
      "265":{"content":"<pad>","normalized":true,"special":true}}})");
    run_tacet_json(train(flags + " --tokenizer @pairs --steps 1 --out @first"));
    run_tacet_json(words("export @first --out @source"));
    patch("source/config.json", R"({"eos_token_id":[263,264],"pad_token_id":265,"unheard_of":{"a":1}})");
    patch("source/config.json", settings);
    patch("source/tokenizer_config.json",
          R"({"pad_token":"<pad>","padding_side":"left","model_max_length":300})");
    write("source/generation_config.json", R"({"eos_token_id":[263,264],"temperature":0.6})");
    write("source/special_tokens_map.json", R"({"pad_token":"<pad>"})");
    write("source/chat_template.jinja", "{{ messages }} é");
    write("source/additional_chat_templates/tools.jinja", "{{ tools }}");
    run_tacet_json(words("import @source --out @imported"));
  }

  /// Fine-tunes @imported, and exports it as @model. Returns what changed in config.json.
  Json changes_after_training(const std::string& flags) const {
    run_tacet_json(
        words("train --from @imported --data @text.txt --batch 1 --steps 1 --threads 1 --force "
              "--out @tuned " +
              flags));
    run_tacet_json(words("export @tuned --out @model --force"));
    Json changes = Json::object();
    for (const Json& change : Json::diff(json("source/config.json"), json("model/config.json")))
      changes[change["path"].get<std::string>().substr(1)] = change.value("value", Json());
    return changes;
  }
};

TEST_CASE_METHOD(RoundTrip, "a chat model keeps its files and settings through fine-tuning",
                 "[hugging_face]") {
  import_chat_model(small_llama);
  CHECK(changes_after_training("") == Json::object());
  CHECK(json("tuned/config.json")["model"]["length"] == 256);
  for (const std::string name : {"tokenizer.json", "generation_config.json", "special_tokens_map.json",
                                 "chat_template.jinja", "additional_chat_templates/tools.jinja"})
    CHECK((read("model/" + name) == read("source/" + name)));
  CHECK(json("model/tokenizer_config.json") == json("source/tokenizer_config.json"));
  const Json added = json("model/tokenizer.json")["added_tokens"];
  CHECK((added[1]["content"] == "<think>" && added[1]["special"] == false));
  CHECK((added[2]["content"] == "<pad>" && added[2]["special"] == true));
}

TEST_CASE_METHOD(RoundTrip, "what fine-tuning changed is written over the source's settings",
                 "[hugging_face]") {
  import_chat_model(small_llama,
                    R"({"rope_parameters":null,"rope_scaling":{"type":"default","rope_theta":50}})");
  CHECK(changes_after_training("--length 8 --dropout 0.25") == Json{{"attention_dropout", 0.25}});
  CHECK(changes_after_training("--length 320")["max_position_embeddings"] == 320);
  for (const std::string attention : {"sm:theta=70", "sm/sm_nope"}) {
    changes_after_training("--length 8 --attention " + attention);
    run_tacet_json(words("import @model --out @back --force"));
    CHECK(run_tacet_json(words("eval @back --data @text.txt --length 8"))["loss"] ==
          run_tacet_json(words("eval @tuned --data @text.txt --length 8"))["loss"]);
  }
  CHECK(json("model/config.json")["model_type"] == "smollm3");
}

TEST_CASE_METHOD(RoundTrip, "GPT-2 is exported with n_ctx, which follows its position table",
                 "[hugging_face]") {
  import_chat_model("", R"({"n_ctx":null,"n_inner":null,"attn_pdrop":0.3})");
  CHECK(changes_after_training("") == Json{{"n_ctx", 8}});
  CHECK(changes_after_training("--length 4") == Json{{"n_ctx", 8}});
  CHECK(json("model/tokenizer_config.json")["model_max_length"] == 8);
}

TEST_CASE_METHOD(RoundTrip, "a new model gets a borrowed tokenizer's files, and not its model's",
                 "[hugging_face]") {
  import_chat_model(small_llama);
  const std::string lender = GENERATE("@source", "@imported");
  run_tacet_json(train("--preset modern --qk-norm off --steps 1 --out @new --tokenizer " + lender));
  run_tacet_json(words("export @new --out @model"));
  CHECK(read("model/chat_template.jinja") == read("source/chat_template.jinja"));
  CHECK(json("model/config.json")["max_position_embeddings"] == 8);
  CHECK_FALSE(std::filesystem::exists(*this / "model/generation_config.json"));
}

TEST_CASE_METHOD(RoundTrip, "export --force removes the files that an export wrote, and no others",
                 "[hugging_face]") {
  import_chat_model("");
  CHECK(run_tacet(words("export @imported --out @source --force")).refused("no export writes"));
  run_tacet_json(words("export @imported --out @model"));
  write("model/.git/HEAD", "mine");
  run_tacet_json(words("export @first --out @model --force"));
  CHECK_FALSE(std::filesystem::exists(*this / "model/generation_config.json"));
  CHECK_FALSE(std::filesystem::exists(*this / "model/additional_chat_templates"));
  CHECK(read("model/.git/HEAD") == "mine");
}

}  // namespace
}  // namespace tacet::testing::round_trip
