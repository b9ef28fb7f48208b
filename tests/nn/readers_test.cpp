// Text, JSON Lines, compressed files and pipes, as far as the ids.
#include <catch2/catch.hpp>

#include "engine/random.h"
#include "nn/data/batches.h"
#include "tests/support/corpus_files.h"
#include "tests/support/data_files.h"

namespace tacet::testing::readers {

using Catch::Contains;

TEST_CASE_METHOD(Files, "JSON Lines give their documents, however they were saved", "[readers]") {
  const std::string first = R"({"id": 1, "text": "a \"é\"\nb"})";
  const std::string second = R"({"text": "\ud83d\ude00", "meta": {"text": "no"}})";
  const std::string mark = "\xEF\xBB\xBF";
  for (const std::string& bytes :
       {first + "\n" + second + "\n", first + "\n" + second, mark + first + "\r\n" + mark + second + "\r\n",
        "\n" + first + "\n \t\n{\"text\":\"\"}\n  " + second + " \n\n",
        utf16_bytes(u"{\"text\":\"a \\\"é\\\"\\r\\nb\"}\r\n{\"text\":\"😀\"}", false)}) {
    INFO(bytes);
    CHECK(text(write("data.JSONL", bytes)) == "a \"é\"\nb\n\n😀");
  }
  const std::string path = write("other.ndjson", "{\"body\":\"x\\r\\n\"}\r\n{\"body\":\"y\"}");
  CHECK(text(path, "byte", "body") == "x\r\n\n\ny");
  CHECK(text(path, byte_pairs(), "body") == "x\n<endoftext>y");  // the bars are taken out
}

TEST_CASE_METHOD(Files, "A malformed line is named with its number", "[readers]") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"text": "a)", "stops before its end"},
      {R"({"text": 'a'})", "breaks at byte 10, near `{\"text\": 'a'}`"},
      {R"({"text": "a"} {"text": "b"})", "breaks at byte 15"},
      {"{\"text\": \"a\"}\r{\"text\": \"b\"}", "CR with no LF"},
      {R"({"text": "\ud800", "n": NaN})", "half a surrogate pair"},
      {R"({"text": "a", "n": NaNa})", "breaks"},
      {std::string("{\"text\": \"a\"}\0{\"text\": \"b\"}", 27), "zero byte"},
      {"{\"text\": \"caf\xE9\"}", "invalid UTF-8"},
      {R"({"content": "a", "id": 1})", "it has 'content', 'id', but no 'text'"},
      {R"({"text": ["a"]})", "array, not a string"},
      {R"("a")", "string, not an object"},
      {R"([{"text": "a"}])", "jq"}};
  const std::string good = "{\"text\": \"" + std::string(70, 'a') + "\"}\n\n";
  for (const auto& [line, cause] : cases) {
    CHECK_THROWS_WITH(text(write("bad.jsonl", good + line + "\n" + good)),
                      Contains("bad.jsonl': line 3: ") && Contains(cause));
  }
  const auto only_a = load_corpus(write("a.txt", "a\n")).tokenizer;
  CHECK_THROWS_WITH(load_tokens(write("new.jsonl", good + R"({"text": "é"})"), *only_a),
                    Contains("line 3") && Contains("U+00E9"));
  CHECK_THROWS_WITH(text(write("none.jsonl", R"({"text": ""})")), Contains("holds no tokens"));
}

TEST_CASE_METHOD(Files, "JSON Lines may hold what Python writes, and null texts are counted", "[readers]") {
  const std::string path =
      write("a.jsonl", R"({"score": NaN, "text": "NaN \" NaN", "more": [-Infinity,Infinity, 1e999]}
{"title": "\ud83d cut \udc00\ud83d", "text": "\ud83d\ude00\\ud800\ufffd"}
{"text": null}
{"text": NaN}
)");
  CHECK(text(path) == "NaN \" NaN\n\n😀\\ud800\xEF\xBF\xBD");
  CHECK_THAT(warnings(path), Contains("skipped 2 lines") && Contains("a.jsonl"));
}

TEST_CASE_METHOD(Files, "The format, a key or the extension says what a file is", "[readers]") {
  const std::string line = R"({"text": "a"})";
  CHECK(text(write("plain.txt", "{a} b")) == "{a} b");
  CHECK(text(write("c4.json.gz", gzip_bytes(line))) == "a");
  CHECK(text_as(DataFormat::text, *this / "c4.json.gz") == line);
  CHECK(text(write("lines.txt", line), "char", "text") == "a");
  CHECK(text(FilledPipe(line).path(), "char", "text") == "a");
  CHECK(text_as(DataFormat::jsonl, write("lines.csv", line)) == "a");
  CHECK(text_as(DataFormat::text, *this / "lines.txt") == line);
  CHECK(splits({.data = {*this / "c4.json.gz"}, .valid = {*this / "plain.txt"}, .text_key = "text"}) ==
        "a|{a} b|");
  CHECK_THROWS_WITH(splits({.data = {*this / "lines.txt"}, .text_key = "text", .format = DataFormat::text}),
                    Contains("only in files of JSON Lines"));
  for (const std::string tokenizer : {"char", "byte"}) {
    CHECK_THROWS_WITH(text(*this / "lines.txt", tokenizer), Contains("begins as JSON Lines"));
    CHECK_THROWS_WITH(text(FilledPipe(line).path(), tokenizer), Contains("begins as JSON Lines"));
  }
}

TEST_CASE_METHOD(Files, "Zeros after a gzip stream are padding", "[readers]") {
  const std::string zeros(700, '\0');
  CHECK(text(write("a.gz", gzip_bytes("ab") + zeros + gzip_bytes("c") + zeros)) == "abc");
  CHECK_THROWS_WITH(text(write("a.gz", gzip_bytes("ab") + zeros + "rubbish")), Contains("not sound"));
  CHECK_THROWS_WITH(text(write("a.gz", zeros)), Contains("not sound"));
}

TEST_CASE_METHOD(Files, "Compressed files give what is inside, or say what is wrong", "[readers]") {
  const auto [extension, pack] = GENERATE(
      table<std::string, std::string (*)(const std::string&)>({{".gz", gzip_bytes}, {".ZST", zstd_bytes}}));
  INFO(extension);
  // It is longer than one read both packed and unpacked, and its first stream ends where a read does.
  Random random(1);
  std::string noise(5 << 19, '\0');
  for (char& byte : noise) byte = static_cast<char>(random.word());
  const std::string streams = pack(noise.substr(0, 1 << 20)) + pack("") + pack(noise.substr(1 << 20));
  const auto bytes = load_corpus("", "byte").tokenizer;
  CHECK((whole(load_tokens(write("noise" + extension, streams), *bytes)) == bytes->encode(noise)));

  CHECK(text(write("a.jsonl" + extension, pack("{\"text\":") + pack("\"ab\"}\r\n"))) == "ab");
  CHECK(whole(load_tokens(write("a.bin" + extension, pack(llm_c_bytes({7, 9}))), *bytes)) == Ids{7, 9});
  CHECK_THROWS_WITH(text(write("a.tar" + extension, pack("a"))), Contains("unpack it"));

  const std::string packed = pack("some text");
  for (std::size_t size = 0; size < packed.size(); ++size) {
    CHECK_THROWS_WITH(text(write("cut" + extension, packed.substr(0, size))), Contains("cut short"));
    if (size == 0) continue;
    CHECK_THROWS_WITH(text(write("cut" + extension, packed + packed.substr(0, size))), Contains("cut short"));
  }
  CHECK_THROWS_WITH(text(write("more" + extension, packed + "rubbish")), Contains("not sound"));
  CHECK_THROWS_WITH(text(write("plain" + extension, "some text")), Contains("not compressed"));
  CHECK_THROWS_WITH(text(write("packed.txt", packed)), Contains("end its name in"));
}

TEST_CASE_METHOD(Files, "A pipe gives what a file gives, under every tokenizer", "[readers]") {
  const std::string bytes = "a b a b a b a b a b a b\r\né";
  for (const std::string& tokenizer : std::vector<std::string>{"char", "byte", "word", byte_pairs()})
    CHECK(splits({{FilledPipe(bytes).path()}}, tokenizer) == splits({{write("a.txt", bytes)}}, tokenizer));
  const FilledPipe pipe(bytes);
  CHECK_THROWS_WITH(splits({{pipe.path()}, {pipe.path()}}), Contains("name it once"));
  CHECK_THROWS_WITH(text(FilledPipe("").path()), Contains("is empty"));
}

TEST_CASE_METHOD(Files, "Other formats are refused with advice, unless they are said to be text",
                 "[readers]") {
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n";
  const std::vector<std::tuple<std::string, std::string, std::string>> cases{
      {"a.CSV", "id,text\n1,a", "read_csv"},
      {"it's.tsv", "id\ttext", "'" + *this / "it'\\''s.tsv'"},
      {"a.PARQUET", "any", "read_parquet"},
      {"no-extension", "PAR1\x15\x04", "Parquet"},
      {"a.arrow", "\xFF\xFF\xFF\xFF", "open_stream"},
      {"a.npy", "\x93NUMPY", "numpy.load"},
      {"pointer.txt", pointer, "git lfs pull"},
      {"pointer.bin", pointer, "git lfs pull"},
      {"pointer.jsonl", pointer, "git lfs pull"},
      {"a.docx", "PK\x03\x04", "does not read"},
      {"a.pdf", "%PDF-1.4", "does not read"},
      {"pytorch_model.bin", "PK\x03\x04", "does not read"},
      {"a.txt.xz", "any", "does not read"}};
  for (const auto& [name, bytes, advice] : cases) {
    const std::string path = write(name, bytes);
    for (const std::string tokenizer : {"char", "byte"})
      CHECK_THROWS_WITH(text(path, tokenizer), Contains(name) && Contains(advice));
    CHECK(text_as(DataFormat::text, path, "byte") == bytes);
  }
  CHECK_THROWS_WITH(text(write("pointer.json.gz", pointer)), Contains("git lfs pull"));
  CHECK_THROWS_WITH(text(write("a.csv.gz", gzip_bytes("a,b"))), Contains("read_csv"));
  CHECK_THROWS_WITH(text_as(DataFormat::u16, *this / "a.npy"), Contains("numpy.load"));
}

TEST_CASE_METHOD(Files, "A separator starts the document after it", "[readers]") {
  const std::string held_out = write("held-out.txt", "abc");
  const auto segment = [&](const std::string& path, const std::string& tokenizer, Index start, Index length) {
    Corpus corpus = internal::load_requested_corpus({{path}, {held_out}}, tokenizer);
    CHECK_FALSE(segment_of_windows(corpus.train, {start}, length));
    corpus.separate_documents();
    return segment_of_windows(corpus.train.part(1, start + length), {start}, length).values<std::int32_t>();
  };
  const std::string lines = write("a.jsonl", "{\"text\":\"abc\"}\n{\"text\":\"d\\n\\ne\"}\n{\"text\":\"f\"}");
  CHECK(segment(lines, "char", 0, 11) == Ids{0, 0, 1, 1, 1, 1, 1, 1, 2, 2, 2});
  CHECK(segment(lines, "char", 2, 3) == Ids{0, 0, 0});
  CHECK(segment(lines, byte_pairs(), 0, 9) == Ids{0, 0, 1, 1, 1, 1, 1, 2, 2});
  CHECK(segment(write("a.txt", "ab<|endoftext|>c"), byte_pairs(), 0, 3) == Ids{0, 1, 1});
  CHECK(segment(write("a.bin", bare_id_bytes({1, 263, 2, 263, 3})), byte_pairs(), 0, 4) == Ids{0, 0, 1, 1});
}

}  // namespace tacet::testing::readers
