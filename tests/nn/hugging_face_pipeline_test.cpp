// The steps of today's tokenizer.json, read and written. tests/peers/tokenizers_check.py sets them beside the
// library itself.
#include <catch2/catch.hpp>
#include <filesystem>

#include "engine/io/files.h"
#include "engine/random.h"
#include "nn/tokenizers/hugging_face.h"
#include "nn/tokenizers/vocabulary.h"
#include "tests/support/program.h"
#include "tests/support/tokenizers.h"

namespace tacet::testing::tokenizer_steps {
namespace {

using Ids = std::vector<std::int32_t>;
using Chunks = std::vector<std::string>;
using Catch::Contains;
using nlohmann::json;

const std::string llama_regex =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

json split_step(const std::string& regex, const char* behavior = "Isolated", bool invert = false) {
  return {{"type", "Split"}, {"pattern", {{"Regex", regex}}}, {"behavior", behavior}, {"invert", invert}};
}

json digits_step(bool each) { return {{"type", "Digits"}, {"individual_digits", each}}; }

/// Changes for `load_with`: these steps, and then ByteLevel.
json with_steps(std::vector<json> steps, bool use_regex = false, bool prefix_space = false) {
  steps.push_back({{"type", "ByteLevel"}, {"use_regex", use_regex}, {"add_prefix_space", prefix_space}});
  return {{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", steps}}}};
}

Chunks chunks_of(const Tokenizer& tokenizer, const std::string& text) {
  Chunks chunks;
  internal::PreTokenizer(dynamic_cast<const internal::ListedTokenizer&>(tokenizer).vocabulary().chunking)
      .for_each_chunk(text, [&](std::string_view chunk) { chunks.emplace_back(chunk); });
  return chunks;
}

const char* const begin_and_end = R"({
  "added_tokens":[{"id":264,"content":"<b>","normalized":false}, {"id":265,"content":"<e>"}],
  "post_processor":{"type":"Sequence","processors":[{"type":"ByteLevel"}, {"type":"TemplateProcessing",
    "single":[{"SpecialToken":{"id":"a/b"}}, {"Sequence":{"id":"A"}}], "special_tokens":{"a/b":{"ids":[264]}}}]}})";

TEST_CASE_METHOD(TokenizerFolder, "Each step of a pre-tokenizer cuts the pieces of the last", "[text]") {
  const auto chunks = [&](const json& changes, const std::string& text) {
    return chunks_of(*load_with(changes.dump()), text);
  };
  CHECK(chunks(with_steps({digits_step(true)}, true), "in  12½ he's") ==
        Chunks{"in", "  ", "1", "2", "½", " he", "'s"});
  CHECK(chunks(with_steps({digits_step(false)}, false, true), "a b12 c") == Chunks{" a b", " 12", " c"});
  CHECK(chunks(with_steps({split_step(llama_regex)}), "HE'S 12345.\r\n\n \u180E(a") ==
        Chunks{"HE", "'S", " ", "123", "45", ".\r\n\n", " \u180E(", "a"});

  CHECK(chunks(with_steps({split_step("-", "Isolated")}), "a--b") == Chunks{"a", "-", "-", "b"});
  CHECK(chunks(with_steps({split_step("-", "Removed")}), "a--b") == Chunks{"a", "b"});
  CHECK(chunks(with_steps({split_step("-", "Removed", true)}), "a--b") == Chunks{"-", "-"});
  CHECK(chunks(with_steps({split_step("-", "Contiguous")}), "a--b") == Chunks{"a", "--", "b"});
  CHECK(chunks(with_steps({split_step("-", "MergedWithPrevious")}), "a--b") == Chunks{"a-", "-", "b"});
  CHECK(chunks(with_steps({split_step("-", "MergedWithNext")}), "a--b") == Chunks{"a", "-", "-b"});
  json literal = split_step("");
  literal["pattern"] = {{"String", "(."}};
  CHECK(chunks(with_steps({literal}), "(a(.b") == Chunks{"(a", "(.", "b"});
}

TEST_CASE_METHOD(TokenizerFolder, "A very long run is one chunk", "[text]") {
  std::string spaces;
  spaces.resize(12'000'000, ' ');  // more than PCRE2's usual limit of steps
  CHECK((chunks_of(*load_with(with_steps({split_step(llama_regex)}).dump()), spaces + " a") ==
         Chunks{spaces, " a"}));
  const std::string letters(100'000, 'a');  // too many for the stack of PCRE2's compiled code
  CHECK((chunks_of(*load_with(with_steps({split_step("(?:a|bc)+")}).dump()), letters) == Chunks{letters}));
}

TEST_CASE_METHOD(TokenizerFolder, "A regex that PCRE2 might read differently is refused", "[text]") {
  const std::pair<const char*, const char*> cases[] = {
      {R"(\w+)", R"(`\w`)"},   {R"(\p{Han})", R"(`\p{Han}`)"},
      {"a{1,3}+", "`{1,3}+`"}, {"a{,3}", "`{,3}`"},
      {"[a&&b]", "`&&`"},      {"[a[b]]", "`[b`"},
      {"(?i:ss)", "`(?i`"},    {"a*", "empty text"},
      {"(a", "compiled"}};
  for (const auto& entry : cases) {
    CHECK_THROWS_WITH(load_with(with_steps({split_step(entry.first)}).dump()),
                      Contains("pretokenizers.0") && Contains(entry.second));
  }
}

TEST_CASE_METHOD(TokenizerFolder, "What is not byte-level BPE is refused by name", "[text]") {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"model":{"type":"Unigram"}})", "Unigram"},
      {R"({"model":{"type":"WordLevel"}})", "WordLevel"},
      {R"({"model":{"byte_fallback":true}})", "byte_fallback"},
      {R"({"pre_tokenizer":null})", "ByteLevel"},
      {R"({"normalizer":{"type":"Sequence","normalizers":[{"type":"NFC"},{"type":"NFKC"}]}})", "NFKC"},
      {with_steps({json{{"type", "Metaspace"}}}).dump(), "Metaspace"},
      {with_steps({json{{"type", "ByteLevel"}}}).dump(), "its one ByteLevel"},
      {with_steps({split_step("a", "Sideways")}).dump(), "behavior"}};
  for (const auto& entry : cases) CHECK_THROWS_WITH(load_with(entry.first), Contains(entry.second));
  CHECK_THROWS_WITH(load_tokenizer(write("old/tokenizer.model", "\n\x0E")), Contains("SentencePiece"));
  CHECK_THROWS_WITH(load_tokenizer(*this / "old"), Contains("SentencePiece"));
}

TEST_CASE_METHOD(TokenizerFolder, "NFC comes between the two kinds of added token", "[text]") {
  const auto tokenizer = load_with(R"({"normalizer":{"type":"NFC"},"added_tokens":[
    {"id":264,"content":"<r>","normalized":false}, {"id":265,"content":"\u00E9!","normalized":true}]})");
  CHECK(tokenizer->encode("e\u0301!<r>\u0338") == Ids{265, 264, 0xCC, 0xB8});
  CHECK(tokenizer->decode(tokenizer->encode(">\u0338\u1100\u1161\u11A7")) == "\u226F\uAC00\u11A7");
  CHECK_THROWS_WITH(
      load_with(R"({"normalizer":{"type":"NFC"},"added_tokens":[{"id":264,"content":"e\u0301"}]})"),
      Contains("not in NFC"));
}

TEST_CASE_METHOD(TokenizerFolder, "ignore_merges takes a chunk that is a token", "[text]") {
  CHECK(load_with("{}")->encode("llll the") == Ids{259, 259, ' ', 't', 256});
  CHECK(load_with(R"({"model":{"ignore_merges":true}})")->encode("llll the thell") ==
        Ids{260, 258, ' ', 't', 256, 259});
}

TEST_CASE_METHOD(TokenizerFolder, "Only an invisible byte may lack a token, and is then left out", "[text]") {
  json changes = with_steps({});
  changes["model"]["vocab"] = {{"\u0104", nullptr}, {"spare", 4}};
  CHECK(load_with(changes.dump())->encode("h\4e") == Ids{256});
  changes["model"]["unk_token"] = "spare";
  CHECK_THROWS_WITH(load_with(changes.dump()), Contains("unk_token"));
  CHECK_THROWS_WITH(load_with(R"({"model":{"vocab":{"a":null,"spare":97}}})"), Contains("byte 97"));
}

TEST_CASE_METHOD(TokenizerFolder, "The tokens that begin and end a text are known, and not added", "[text]") {
  CHECK(load_tokenizer(path())->end_of_text() == 263);
  CHECK(!load_tokenizer(path())->begin_of_text());
  write("tokenizer_config.json", R"({"eos_token":{"content":"<e>"},"add_bos_token":true})");
  const auto tokenizer = load_with(begin_and_end);
  CHECK(tokenizer->begin_of_text() == 264);
  CHECK(tokenizer->end_of_text() == 265);
  CHECK(tokenizer->encode("he") == Ids{256});

  for (const char* name : {"tokenizer.json", "vocab.json"})
    CHECK(load_tokenizer(*this / name)->serialised() == tokenizer->serialised());
  CHECK_THROWS_WITH(load_tokenizer(*this / "tokenizer_config.json"), Contains("not a tokenizer.json"));
  const std::string alone = write("other.json", internal::read_file(*this / "tokenizer.json"));
  CHECK(!load_tokenizer(alone)->end_of_text());
}

TEST_CASE_METHOD(TokenizerFolder, "sample puts the token that begins a text before the prompt", "[text]") {
  load_with(begin_and_end);
  const std::string run = *this / "run";
  run_tacet_json({"train", "--tokenizer", path(), "--attention", "sm", "--layers", "1", "--width", "16",
                  "--steps", "1", "--out", run});
  for (const char* prompt : {"he", "<b>he"})
    CHECK(run_tacet_json({"sample", run, "--tokens", "1", "--prompt", prompt})["prompt_ids"] ==
          Ids{264, 256});
}

TEST_CASE_METHOD(TokenizerFolder, "A vocabulary of GPT-2's kind is saved with no settings", "[text]") {
  write("tokenizer_config.json", R"({"eos_token":"<|endoftext|>"})");
  CHECK(json::parse(load_with("{}")->serialised()).size() == 3);
  write("vocabulary.json", R"({"kind":"bpe","tokens":["a"],"merges":[],"splits":[{"regex":1}]})");
  CHECK_THROWS_WITH(load_tokenizer(path()), Contains("damaged"));
}

TEST_CASE_METHOD(TokenizerFolder, "Every pipeline survives saving, export, and reading in pieces", "[text]") {
  const auto [steps, can_be_cut] =
      GENERATE(table<json, bool>({{with_steps({digits_step(true)}, true), true},
                                  {with_steps({digits_step(false)}, true, true), true},
                                  {with_steps({split_step(llama_regex)}), true},
                                  {with_steps({split_step(llama_regex, "Removed", true)}, true, true), true},
                                  {with_steps({split_step(llama_regex, "Contiguous")}), false},
                                  {with_steps({split_step("e h")}, true, true), false},
                                  {with_steps({digits_step(true)}), false}}));
  INFO(steps);
  json changes = json::parse(begin_and_end);
  changes.update(steps);
  changes["added_tokens"].push_back({{"id", 266}, {"content", "\u00E9 he"}});
  if (GENERATE(false, true)) changes["normalizer"] = {{"type", "NFC"}};
  // These merges join what a wrong cut would part.
  changes["model"] = json::parse(R"({"ignore_merges":true, "merges":["h e",". Ċ","Ċ Ċ","Ġ Ġ","he Ġ","č Ċ"],
    "vocab":{"'s":null,".Ċ":261, "llll":null,"ĊĊ":260, "ll":null,"heĠ":259, "Ġthe":null,"čĊ":258}})");
  write("tokenizer_config.json", R"({"eos_token":"<e>"})");
  const auto made = load_with(changes.dump());

  const Chunks atoms{" ", " ", "\n", "\r\n", "\t", ".", "he", "he", "t", "1", "\u0301", "\u0958", "<b>"};
  Random random(0);
  std::string text;
  for (int i = 0; i < 3000; ++i) text += atoms[random.below(std::ssize(atoms))];
  const EncodedPieces pieces = encode_in_pieces(*made, text);
  CHECK((pieces.ids == made->encode(text)));
  CHECK((pieces.cuts > 50) == can_be_cut);

  const TempFolder bare;  // as in a run that kept none of its source's files
  for (const auto& exported : {made, load_tokenizer(bare.write("vocabulary.json", made->serialised()))}) {
    export_tokenizer(*exported, path());
    CHECK(load_tokenizer(path())->serialised() == made->serialised());
  }
  made->save(path());
  CHECK((load_tokenizer(path())->encode(text) == pieces.ids));
  CHECK(load_tokenizer(path())->serialised() == made->serialised());
}

TEST_CASE("Characters, bytes and words come back from an export", "[text]") {
  const TempFolder folder;
  for (const auto& made :
       {internal::character_tokenizer({"\n", " ", "a", "é", "🎻"}), internal::byte_tokenizer(),
        internal::word_tokenizer({"<pad>", "<unk>", "the", "<unk>"})}) {
    export_tokenizer(*made, folder.path());
    CHECK(load_tokenizer(folder.path())->serialised() == made->serialised());
  }
}

}  // namespace
}  // namespace tacet::testing::tokenizer_steps
