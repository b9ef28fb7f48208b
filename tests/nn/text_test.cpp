#include <catch2/catch.hpp>

#include "engine/error.h"
#include "engine/random.h"
#include "nn/data/corpus.h"
#include "nn/data/stories.h"
#include "nn/tokenizers/unicode.h"
#include "tests/support/samples.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing {
namespace {

using TokenIds = std::vector<std::int32_t>;

TokenIds all_ids(const TokenSequence& tokens) { return tokens.ids(0, tokens.size()); }

std::string repeated_text(const std::string& text, int times) {
  std::string whole;
  while (times-- > 0) whole += text;
  return whole;
}

std::string write_byte_pair_folder(const TempFolder& folder) {
  folder.write("bpe/vocab.json", sample_vocab_json());
  folder.write("bpe/merges.txt", sample_merges());
  return folder / "bpe";
}

}  // namespace

TEST_CASE("a file's last tenth validates, and the characters of every split count", "[text]") {
  const TempFolder folder;
  const Corpus file = load_corpus(folder.write("one.txt", "ababababababababaé😀b"));
  CHECK(file.tokenizer->size() == 4);
  CHECK(file.train.size() == 18);
  CHECK(all_ids(file.valid) == TokenIds{3, 1});
  CHECK(file.test.empty());
  CHECK_NOTHROW(file.require_windows(1));
  CHECK_THROWS_WITH(file.require_windows(2), Catch::Contains("validation split has 2 tokens"));

  folder.write("set/train.txt", "ccc");
  folder.write("set/valid.txt", "bb");
  folder.write("set/test.txt", "a");
  const Corpus set = load_corpus(folder / "set");
  CHECK(all_ids(set.train) == TokenIds{2, 2, 2});
  CHECK(all_ids(set.test) == TokenIds{0});
  CHECK(load_corpus(folder / "set", set.tokenizer).fingerprint() == set.fingerprint());
  folder.write("set/valid.txt", "bc");
  CHECK(load_corpus(folder / "set").fingerprint() != set.fingerprint());
}

TEST_CASE("a mark, CRLF and UTF-16 give what the clean file gives, except as bytes", "[text]") {
  const TempFolder folder;
  const std::string clean = "a é\n😀\r b\n";
  for (const std::string& bytes :
       {"\xEF\xBB\xBF" + clean, std::string("a é\r\n😀\r b\r\n"), utf16_bytes(u"a é\r\n😀\r b\n", false),
        utf16_bytes(u"a é\n😀\r b\r\n", true)}) {
    const std::string path = folder.write("text", bytes);
    for (const std::string kind : {"char", "byte"}) {
      const auto tokenizer = load_corpus(path, kind).tokenizer;
      CHECK(tokenizer->decode(all_ids(load_tokens(path, *tokenizer))) == (kind == "byte" ? bytes : clean));
    }
  }
}

TEST_CASE("text that cannot be used is refused with its cause", "[text]") {
  const TempFolder folder;
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {"\xEF\xBB\xBF", "no tokens"},
      {"caf\xE9 au lait", "UTF-8 at offset 3; save the file as UTF-8, or use the byte tokenizer"},
      {"\xEF\xBB\xBFxy\xE2\x82", "offset 5"},
      {"a\xC0\x80", "offset 1"},
      {"a\xED\xA0\x80", "offset 1"},
      {"a\xF4\x90\x80\x80", "offset 1"},
      {std::string(1500000, 'a') + "\xFF", "offset 1500000"},
      {utf16_bytes(u"ab", false).substr(2), "UTF-16 without a mark"},
      {utf16_bytes(u"ab", false) + "c", "UTF-16 at offset 6"},
      {utf16_bytes(u"a\xD800yz", true), "UTF-16 at offset 4"},
      {{"\xFF\xFE\0\0a\0\0\0", 8}, "UTF-32"}};
  for (const auto& [bytes, cause] : cases)
    CHECK_THROWS_WITH(load_corpus(folder.write("bad.txt", bytes)),
                      Catch::Contains(cause) && Catch::Contains("bad.txt"));

  const std::string good = folder.write("good.txt", "abc");
  CHECK_THROWS_WITH(load_corpus(folder / "absent.txt"), Catch::Contains("absent.txt"));
  CHECK_THROWS_WITH(load_corpus(good, "chars"), Catch::Contains("unknown tokenizer 'chars'"));
  CHECK_THROWS_WITH(load_corpus(good, "word"), Catch::Contains("no word is seen 5 times"));
  CHECK_THROWS_WITH(load_tokens(folder.write("new.txt", "abé"), *load_corpus(good).tokenizer),
                    Catch::Contains("'é' (U+00E9)") && Catch::Contains("new.txt"));
}

TEST_CASE("words: rare ones become <unk>, headings go, and only training text counts", "[text]") {
  const TempFolder folder;
  folder.write("train.txt",
               repeated_text(" = Title = \n b\ta\u00A0a = <unk>\n", 5) + repeated_text("rare ", 4));
  folder.write("valid.txt", repeated_text("new ", 5) + "a rare <unk>");
  const Corpus corpus = load_corpus(folder.path(), "word");
  CHECK(corpus.tokenizer->decode({0, 1, 2, 3, 4, 5, 6, 7}) == " <pad> <unk> <bos> <eos> a <unk> = b");
  CHECK(corpus.tokenizer->size() == 8);
  CHECK(corpus.train.size() == 29);
  CHECK(corpus.valid.ids(4, 4) == TokenIds{5, 4, 5, 5});

  const Corpus file =
      load_corpus(folder.write("one.txt", repeated_text("a ", 45) + repeated_text("z ", 5)), "word");
  CHECK(all_ids(file.valid) == TokenIds(5, 1));
}

TEST_CASE("byte pairs merge by rank within GPT-2's chunks", "[text]") {
  const TempFolder folder;
  const auto tokenizer = load_tokenizer(write_byte_pair_folder(folder));
  const std::vector<std::pair<std::string, TokenIds>> cases{
      {"the the", {'t', 256, 258}},
      {"lllllll", {260, 259, 'l'}},
      {"he's ''s", {256, 261, ' ', '\'', '\'', 's'}},
      {"a   t  ", {'a', 262, 257, 262}},  // the last space of a run goes with the next word
      {"é<|endoftext|>\n", {0xC3, 0xA9, 263, '\n'}},
      {"", {}}};
  for (const auto& [text, ids] : cases) {
    CHECK(tokenizer->encode(text) == ids);
    CHECK(tokenizer->decode(ids) == text);
  }
  CHECK(tokenizer->encode(std::string(40000, 'l')) == TokenIds(10000, 260));
  CHECK_THROWS_AS(tokenizer->encode("\xFF"), Error);

  const auto one_file = [&](const std::string& splitter) {
    folder.write("new/tokenizer.json", R"({"pre_tokenizer":{"add_prefix_space":false,"type":")" + splitter +
                                           R"("},"model":{"merges":[["h","e"],"l l"],"vocab":)" +
                                           sample_vocab_json() + "}}");
    return load_tokenizer(folder / "new");
  };
  CHECK(one_file("ByteLevel")->encode("hell") == TokenIds{256, 259});
  CHECK_THROWS_WITH(one_file("Metaspace"), Catch::Contains("like GPT-2's"));
  folder.write("bpe/merges.txt", "h e\nx y\n");
  CHECK_THROWS_WITH(load_tokenizer(folder / "bpe"),
                    Catch::Contains("merge 2") && Catch::Contains("merges.txt"));
  folder.write("bpe/vocab.json", R"({"a":0,"b":4000000000})");
  CHECK_THROWS_WITH(load_tokenizer(folder / "bpe"), Catch::Contains("not numbered"));
}

TEST_CASE("every tokenizer survives saving, and encodes a text in pieces as it does whole", "[text]") {
  const TempFolder folder;
  const std::vector<std::string> atoms{" ",   " ",  "  ", "\n", "=",      "= ",
                                       "the", "ll", "'s", "é",  "\u3000", "<|endoftext|>"};
  Random random(3);
  std::string text;
  for (int i = 0; i < 600; ++i) text += atoms[random.below(static_cast<Index>(atoms.size()))];
  const std::string path = folder.write("text", text);

  for (const std::string& kind :
       std::vector<std::string>{"char", "byte", "word", write_byte_pair_folder(folder)}) {
    INFO(kind);
    const auto made = load_corpus(path, kind).tokenizer;
    made->save(folder.path());
    const auto loaded = load_tokenizer(folder.path());
    CHECK(loaded->serialised() == made->serialised());
    CHECK_THROWS_AS(loaded->bytes(loaded->size()), Error);

    TokenIds ids;
    std::size_t done = 0;
    const auto encode_up_to = [&](std::size_t end) {
      for (const std::int32_t id : loaded->encode(text.substr(done, end - done))) ids.push_back(id);
      done = end;
    };
    internal::for_each_code_point(text, [&](char32_t, std::size_t seen) {
      encode_up_to(done + loaded->settled(text.substr(done, seen - done)));
    });
    CHECK(done > text.size() / 2);
    encode_up_to(text.size());
    CHECK(ids == made->encode(text));
  }
}

TEST_CASE("a file longer than one read loses nothing at the seams", "[text]") {
  const TempFolder folder;
  // The first read ends inside the character, and the second between the CR and the LF.
  const std::string start = std::string((1 << 20) - 1, 'a') + "é" + std::string((1 << 20) - 2, 'b');
  const std::string path = folder.write("long", start + "\r\nc");
  const auto tokenizer = load_corpus(path).tokenizer;
  CHECK((all_ids(load_tokens(path, *tokenizer)) == tokenizer->encode(start + "\nc")));
}

TEST_CASE("token sequences hold the largest id of each width", "[text]") {
  for (const std::int32_t vocabulary : {256, 257, 65536, 65537}) {
    const TokenSequence tokens({0, vocabulary - 1, 1}, vocabulary);
    CHECK(all_ids(tokens.part(1, 2)) == TokenIds{vocabulary - 1, 1});
    CHECK_THROWS_AS(tokens.part(1, 2).ids(1, 2), Error);
  }
}

TEST_CASE("streamed output never splits a character", "[text]") {
  internal::Utf8Stream stream;
  CHECK(stream.add("a\xF0\x9F") == "a");
  CHECK(stream.add("\x98").empty());
  CHECK(stream.add("\x80\xFF\xE2\x82z\xC3") == "😀\uFFFD\uFFFDz");
  CHECK(stream.finish() == "\uFFFD");
}

TEST_CASE("the built-in text is long, fully expanded, and has every letter and digit", "[text]") {
  const std::string text = internal::built_in_text();
  CHECK(text.size() > 250000);
  CHECK(text.find_first_of("<>{}^~|") == std::string::npos);
  const Corpus corpus = load_corpus("");
  CHECK_NOTHROW(corpus.require_windows(4096));
  CHECK_NOTHROW(
      corpus.tokenizer->encode("abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ 0123456789.,:;!?'\"-"));
}

}  // namespace tacet::testing
