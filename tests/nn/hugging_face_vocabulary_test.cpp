// The settings of Hugging Face's tokenizer files. tests/peers/gpt2.py sets them beside the library itself.
#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "engine/random.h"
#include "tests/support/tokenizers.h"

namespace tacet::testing::hugging_face {
namespace {

using Ids = std::vector<std::int32_t>;
using Catch::Contains;

const char* const awkward_tokens = R"({"added_tokens":[
  {"id":264,"content":"<é>","normalized":false}, {"id":265,"content":"<é>he","normalized":false},
  {"id":266,"content":"<l>","lstrip":true}, {"id":267,"content":"<r>","rstrip":true},
  {"id":268,"content":"a b"}, {"id":269,"content":"x<"}]})";

TEST_CASE_METHOD(TokenizerFolder, "Added tokens keep their own ids", "[text]") {
  const auto tokenizer = load_with(awkward_tokens);
  CHECK(tokenizer->size() == 270);
  CHECK(tokenizer->encode("he<é><é>hell") == Ids{256, 264, 265, 259});
  CHECK(tokenizer->encode("y  <l> <r> \ny") == Ids{'y', 266, ' ', 267, 'y'});
  CHECK(tokenizer->encode("x<é>x<") == Ids{'x', 264, 269});  // those that are not normalized come first
  CHECK(tokenizer->decode({264, 268}) == "<é>a b");
}

TEST_CASE_METHOD(TokenizerFolder, "The older files add tokens too", "[text]") {
  write("added_tokens.json", R"({"[PAD]":264})");
  write("special_tokens_map.json", R"({"sep_token":"llll","additional_special_tokens":["[PAD]"]})");
  write("tokenizer_config.json",
        R"({"added_tokens_decoder":{"265":{"content":"<s>"}},"add_prefix_space":true})");
  CHECK(load_tokenizer(path())->encode("[PAD]<s>tllll<|endoftext|>") == Ids{264, 265, 257, 260, 263});
}

TEST_CASE_METHOD(TokenizerFolder, "tokenizer.json counts even beside vocab.json", "[text]") {
  CHECK(load_with(R"({"pre_tokenizer":{"add_prefix_space":true}})")->encode("he<|endoftext|> he") ==
        Ids{' ', 256, 263, ' ', 256});
  write("tokenizer_config.json", R"({"add_prefix_space":true})");
  CHECK_THROWS_WITH(load_with("{}"), Contains("add_prefix_space"));
}

TEST_CASE_METHOD(TokenizerFolder, "A setting that would change the ids is refused by name", "[text]") {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"normalizer":{"type":"Lowercase"}})", "normalizer"},
      {R"({"model":{"dropout":0.1}})", "model.dropout"},
      {R"({"model":{"end_of_word_suffix":"</w>"}})", "end_of_word_suffix"},
      {R"({"post_processor":{"type":"RobertaProcessing"}})", "post_processor"},
      {R"({"post_processor":{"type":"Sequence","processors":[{"type":"TemplateProcessing","single":[1,2]}]}})",
       "single"},
      {R"({"added_tokens":[{"id":264,"content":"x1","single_word":true}]})", "single_word"},
      {R"({"added_tokens":[{"id":300,"content":"x1"}]})", "next free one is 264"},
      {R"({"added_tokens":[{"id":264,"content":"he"}]})", "elsewhere it has 256"}};
  for (const auto& entry : cases) CHECK_THROWS_WITH(load_with(entry.first), Contains(entry.second));
  write("tokenizer_config.json", R"({"add_bos_token":true})");
  CHECK_THROWS_WITH(load_with("{}"), Contains("add_bos_token"));
}

TEST_CASE_METHOD(TokenizerFolder, "A tokenizer saved after a padded, truncated call reads texts whole",
                 "[text]") {
  const auto tokenizer = load_with(R"({"truncation":{"max_length":2},"padding":{"strategy":{"Fixed":8}}})");
  CHECK(tokenizer->encode("hehehe") == Ids{256, 256, 256});
}

TEST_CASE_METHOD(TokenizerFolder, "These settings survive saving, and reading in pieces", "[text]") {
  if (GENERATE(false, true)) write("tokenizer_config.json", R"({"add_prefix_space":true})");
  nlohmann::json changes = nlohmann::json::parse(awkward_tokens);
  changes["pre_tokenizer"]["add_prefix_space"] = nullptr;
  const auto made = load_with(changes.dump());
  made->save(path());
  const auto loaded = load_tokenizer(path());

  const std::vector<std::string> atoms{" ", " ", "\n", "a", "b", "a b", "he", "<l>", "<r>"};
  Random random(0);
  std::string text;
  for (int i = 0; i < 2000; ++i) text += atoms[random.below(std::ssize(atoms))];
  const EncodedPieces pieces = encode_in_pieces(*loaded, text);
  CHECK(pieces.cuts > 20);
  CHECK(pieces.ids == made->encode(text));
}

TEST_CASE_METHOD(TokenizerFolder, "A word of any length is merged as a whole", "[text]") {
  // Both runs are longer than a piece, and each l pairs up according to how many come before it.
  const std::string word = "hhh" + std::string(40001, 'l') + "he" + std::string(20002, 'l');
  Ids ids{'h', 'h', 'h'};
  ids.insert(ids.end(), 10000, 260);
  ids.insert(ids.end(), {'l', 256});
  ids.insert(ids.end(), 5000, 260);
  ids.push_back(259);
  CHECK((load_tokenizer(path())->encode(word) == ids));
}

}  // namespace
}  // namespace tacet::testing::hugging_face
