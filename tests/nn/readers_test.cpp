// JSON Lines, compressed files, pipes, folders and token files, as far as the ids.
#include <catch2/catch.hpp>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "engine/check.h"
#include "engine/random.h"
#include "nn/data/batches.h"
#include "nn/data/corpus.h"
#include "tests/support/data_files.h"
#include "tests/support/samples.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing::readers {
namespace {

using Catch::Contains;
using internal::DataRequest;
using Ids = std::vector<std::int32_t>;

Ids whole(const TokenSequence& tokens) { return tokens.ids(0, tokens.size()); }

Ids counted(std::size_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

template <class Float>
std::string float_id_bytes(const Ids& ids) {
  const std::vector<Float> numbers(ids.begin(), ids.end());
  std::string bytes(numbers.size() * sizeof(Float), '\0');
  std::memcpy(bytes.data(), numbers.data(), bytes.size());
  return bytes;
}

struct Files : TempFolder {
  /// Training, validation and test text, with bars between.
  static std::string splits(const DataRequest& request, const std::string& tokenizer = "char") {
    const Corpus corpus = internal::load_requested_corpus(request, tokenizer);
    const auto text = [&](const TokenSequence& tokens) { return corpus.tokenizer->decode(whole(tokens)); };
    return text(corpus.train) + "|" + text(corpus.valid) + "|" + text(corpus.test);
  }

  /// All the text of a file or a folder that has no splits.
  static std::string text(const std::string& path, const std::string& tokenizer = "char",
                          const std::string& key = "") {
    std::string all = splits({.data = {path}, .text_key = key}, tokenizer);
    std::erase(all, '|');
    return all;
  }

  static std::string warnings(const std::string& path, const std::string& tokenizer = "char") {
    return listed(load_corpus(path, tokenizer).warnings, "\n");
  }

  /// A new folder, in which each file holds the letter at its place in the list.
  std::string lettered(const std::vector<std::string>& names) {
    const std::string folder = "folder" + std::to_string(++folders_);
    char letter = 'a';
    for (const std::string& name : names) write(folder + "/" + name, std::string(1, letter++));
    return *this / folder;
  }

  std::string byte_pairs() const {
    write("bpe/vocab.json", sample_vocab_json());
    write("bpe/merges.txt", sample_merges());
    return *this / "bpe";
  }

 private:
  int folders_ = 0;
};

}  // namespace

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
      {R"({"text": "\ud800"})", "breaks"},
      {R"({"text": "a", "n": 1e999})", "too large"},
      {std::string("{\"text\": \"a\"}\0{\"text\": \"b\"}", 27), "zero byte"},
      {"{\"text\": \"caf\xE9\"}", "invalid UTF-8"},
      {R"({"content": "a", "id": 1})", "it has 'content', 'id', but no 'text'"},
      {R"({"text": null})", "null, not a string"},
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
  CHECK_THROWS_WITH(text(*this / "a.txt", "char", "body"), Contains("has no meaning"));
}

TEST_CASE_METHOD(Files, "Markup that is read as plain text is warned of", "[readers]") {
  const std::string line = R"({"text": "a"})";
  CHECK(warnings(write("plain.txt", "a {b}")).empty());
  CHECK_THAT(warnings(write("lines.txt", line)), Contains("end its name in .jsonl"));
  CHECK_THAT(warnings(write("lines.json", line)), Contains("braces and keys"));
  CHECK_THAT(warnings(FilledPipe(line).path()), Contains("braces and keys"));
  CHECK_THAT(warnings(write("table.csv", "id;text\n1;a")), Contains("read_csv"));
  CHECK(text(*this / "lines.json", "char", "text") == "a");
  CHECK(text(FilledPipe(line).path(), "char", "text") == "a");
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
  CHECK_THROWS_WITH(text(write("a.tar" + extension, pack("a"))), Contains("tar -xf"));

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
  CHECK_THROWS_WITH(splits({{pipe.path()}, {pipe.path()}}), Contains("only once"));
  CHECK_THROWS_WITH(text(FilledPipe("").path()), Contains("is empty"));
}

TEST_CASE_METHOD(Files, "Binary formats are refused by name, except as bytes", "[readers]") {
  const std::vector<std::tuple<std::string, std::string, std::string>> cases{
      {"a.PARQUET", "any", "read_parquet"},
      {"no-extension", "PAR1\x15\x04", "Parquet"},
      {"a.arrow", "\xFF\xFF\xFF\xFF", "open_stream"},
      {"a.arrow", {"ARROW1\0\0", 8}, "read_feather"},
      {"a.xlsx", "PK\x03\x04", "read_excel"},
      {"it's.txt", "PK\x03\x04", "unzip '" + *this / "it'\\''s.txt'"},
      {"a.npy", "\x93NUMPY", "numpy.load"},
      {"pytorch_model.bin", "PK\x03\x04", "zip archive"},
      {"a.pkl", "\x80\x04\x95", "pickle"},
      {"a.txt.xz", "any", "xz -d"}};
  for (const auto& [name, bytes, cure] : cases) {
    const std::string path = write(name, bytes);
    CHECK_THROWS_WITH(text(path), Contains(name) && Contains(cure));
    CHECK(text(path, "byte") == bytes);
    CHECK_THAT(warnings(path, "byte"), Contains("raw bytes"));
  }
}

TEST_CASE_METHOD(Files, "A folder's files are its documents, without its clutter", "[readers]") {
  const std::string folder =
      lettered({"b.txt", "a/z.md", "valentine.txt", "testament", "README.md", "run/vocabulary.json",
                ".DS_Store", "Thumbs.db", ".git/HEAD", "b.txt~", "__MACOSX/b.txt"});
  write("folder1/empty.txt", "");
  write("folder1/empty in Notepad.txt", "\xEF\xBB\xBF");
  std::filesystem::create_directory_symlink(folder, folder + "/a/loop");
  CHECK(text(folder) == "b\n\na\n\nd\n\nc");
  CHECK_THAT(warnings(folder), Contains("': README.md, run; "));
  CHECK(splits({{folder}, {folder + "/a/../b.txt"}}) == "b\n\nd\n\nc|a|");

  CHECK_THROWS_WITH(text(lettered({"a.txt", "b.parquet"})), Contains("b.parquet"));
  CHECK_THROWS_WITH(text(lettered({"a.txt", "a.txt.gz"})), Contains("read twice"));
  CHECK_THROWS_WITH(text(lettered({"a.txt", "b.bin"})), Contains("both token files"));
  CHECK_THROWS_WITH(text(lettered({".hidden", "README"})), Contains("holds no data"));
}

TEST_CASE_METHOD(Files, "Names give a folder's splits", "[readers]") {
  CHECK(splits({{lettered({"Train.TXT", "VAL.txt", "test"})}}) == "a|b|c");
  CHECK(splits({{lettered({"x_train_02", "x_train_01", "x_val_00"})}}) == "b\n\na|c|");
  CHECK(splits({{lettered({"train/test.txt", "validation/a.txt"})}}) == "a|b|");
  CHECK(splits({{lettered({"traindata", "valdata", "testdata"})}}) == "a|b|c");
  CHECK(splits({{lettered({"myTrain", "myVal", "myTest"})}}) == "a|b|c");
  CHECK(splits({{lettered({"trainset", "evalset"})}}) == "a|b|");
  CHECK(splits({{lettered({"shard0", "shard1", "wiki.valid.raw"})}}) == "a\n\nb|c|");
  CHECK(splits({{lettered({"train-0", "train-1"})}}) == "a\n\n|b|");

  const std::string with_notes = lettered({"train.md", "val.md", "notes.txt"});
  CHECK(splits({{with_notes}}) == "a|b|");
  CHECK_THAT(warnings(with_notes), Contains("notes.txt; ") && Contains("only train.md trains"));
  const std::string plain = lettered({"train.txt", "valid.txt", "train2.txt", "notes.txt"});
  CHECK(splits({{plain}}) == "a|b|");
  CHECK_THAT(warnings(plain), Contains("': train2.txt; "));

  const std::string other = lettered({"x", "train", "y", "test"});
  CHECK(splits({{plain}, {other + "/x", other + "/y"}, {other}}) == "a|a\n\nc|d");
  CHECK_THROWS_WITH(splits({{plain}, {other}}), Contains("no validation split"));
  CHECK_THROWS_WITH(text(lettered({"the_train_robbery", "other"})), Contains("named as training data"));
  std::vector<std::string> books{"trainspotting", "valley_of_fear"};
  for (int number = 0; number < 11; ++number) books.push_back("book" + std::to_string(number));
  CHECK_THROWS_WITH(text(lettered(books)), Contains("11 files name no split"));
  CHECK_THROWS_WITH(splits({{other + "/x", other + "/y"}, {other + "/y"}}), Contains("name it once"));
  CHECK_THROWS_WITH(text(lettered({"train_val.txt"})), Contains("more than one split"));
  CHECK_THROWS_WITH(text(lettered({"val.txt"})), Contains("no training data"));
}

TEST_CASE_METHOD(Files, "Token files give their ids, across shards", "[readers]") {
  write("nano/train.bin", bare_id_bytes({1, 65535, 2}));
  write("nano/val.bin", bare_id_bytes({3}));
  for (const char* name : {"nano/meta.pkl", "nano/prepare.py", "nano/input.txt"}) write(name, "\x80");
  CHECK(splits({{*this / "nano"}}) == " 1 65535 2| 3|");
  CHECK_THAT(warnings(*this / "nano"), Contains("input.txt") && Contains("meta.pkl"));

  write("c/web_val_000000.bin", llm_c_bytes({128255}, 4));
  write("c/web_train_000001.bin", llm_c_bytes({4, 5}));
  write("c/web_train_000002.bin", llm_c_bytes({}));
  write("c/web_train_000003.bin", llm_c_bytes({70000, 6}, 4));
  const Corpus shards = load_corpus(*this / "c");
  CHECK(shards.tokenizer->size() == 128256);
  CHECK(whole(shards.train.part(1, 3)) == Ids{5, 70000, 6});
  CHECK(shards.tokenizer->encode(" 7,128255\n") == Ids{7, 128255});
  CHECK_THROWS_WITH(shards.tokenizer->encode("7 cats"), Contains("only ids"));
  CHECK_THROWS_AS(shards.tokenizer->encode("128256"), Error);

  const DataRequest mixed{{write("hi.bin", bare_id_bytes({'h', 'i'})), write("a.txt", "a")},
                          {write("b.txt", "b")}};
  CHECK(splits(mixed, "byte") == "hi\n\na|b|");
  CHECK_THROWS_WITH(splits(mixed), Contains("a.txt' is text"));
  CHECK(text(write("words.bin", "only text")) == "only text");
}

TEST_CASE_METHOD(Files, "A token file that would be misread is refused", "[readers]") {
  std::string weights = llm_c_bytes({1});
  weights.replace(0, 8, bare_id_bytes({20240326, 3}, 4));
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {bare_id_bytes({1, 2}) + "\1", "odd number"},
      {bare_id_bytes(counted(50), 4), "32-bit ids"},
      {bare_id_bytes(counted(50), 8), "64-bit ids"},
      {float_id_bytes<float>(counted(50)), "32-bit floats"},
      {float_id_bytes<double>(counted(50)), "64-bit floats"},
      {llm_c_bytes({1, 2}).substr(0, 1026), "counts 2 ids"},
      {llm_c_bytes({1, 2}) + "ab", "counts 2 ids"},
      {llm_c_bytes({1, 2}).substr(0, 10), "in its header"},
      {llm_c_bytes({-1}, 4), "4294967295"},
      {weights, "20240326, 3"}};
  for (const auto& [bytes, cause] : cases)
    CHECK_THROWS_WITH(load_corpus(write("bad.bin", bytes)), Contains("bad.bin") && Contains(cause));

  const auto tokenizer = load_tokenizer(byte_pairs());
  const TokenSequence tokens = load_tokens(write("a.bin", bare_id_bytes({263, 264})), *tokenizer);
  CHECK(tokens[0] == 263);
  CHECK_THROWS_WITH(tokens[1], Contains("a.bin' has the id 264 at place 1"));
  std::filesystem::resize_file(*this / "a.bin", 0);
  CHECK_THROWS_WITH(tokens[0], Contains("changed while"));
}

TEST_CASE_METHOD(Files, "8-bit ids that pass for 16-bit ones get a warning", "[readers]") {
  Random random(0);
  const auto drawn = [&random](Index vocabulary) {
    Ids ids(20000);
    for (std::int32_t& id : ids) id = static_cast<std::int32_t>(random.below(vocabulary));
    return ids;
  };
  CHECK_THAT(warnings(write("a.bin", bare_id_bytes(drawn(65), 1))), Contains("looks like 8-bit"));
  for (const Index vocabulary : {2, 65, 300, 50257}) {
    Ids padded = drawn(vocabulary);
    padded.resize(20 * padded.size());
    CHECK(warnings(write("b.bin", bare_id_bytes(padded))).empty());
  }
  CHECK(warnings(write("c.bin", llm_c_bytes(drawn(1 << 16)))).empty());
}

TEST_CASE_METHOD(Files, "A huge token file is sampled, not read", "[readers]") {
  const Index count = Index{5} << 30;
  const std::string path = write("huge.bin", "");
  const auto put = [&](Index place, std::int32_t id) {
    std::fstream(path, std::ios::in | std::ios::out).seekp(2 * place) << bare_id_bytes({id});
  };
  std::filesystem::resize_file(path, 2 * count);
  const Index unsampled = (Index{1} << 32) + 5;
  put(unsampled, 60000);  // reading it would throw
  put(unsampled + 1, 7);
  const auto tokenizer = load_tokenizer(byte_pairs());
  const Corpus corpus = load_corpus(path, tokenizer);
  CHECK(corpus.train[unsampled + 1] == 7);
  CHECK(corpus.valid.size() == 1 << 18);
  CHECK_THAT(listed(corpus.warnings), Contains("first 262144 of the validation split's 536870912"));
  CHECK(Batches({.model = {.length = 1}, .fixed_windows = true}, corpus.train).at(0).ids.size(0) == 12);

  const std::string before = corpus.fingerprint();
  CHECK(load_corpus(path, tokenizer).fingerprint() == before);
  put(corpus.train.size() - 1, 1);
  const std::string edited = load_corpus(path, tokenizer).fingerprint();
  CHECK(edited != before);
  put(corpus.train.size() - 1, 0);
  std::filesystem::resize_file(path, 2 * count + 100);
  CHECK(load_corpus(path, tokenizer).fingerprint() != before);
}

TEST_CASE_METHOD(Files, "An epoch over a token file takes each fixed window once", "[readers]") {
  const Index windows = GENERATE(1, 2, 63, 64, 65, 300);
  const std::string path = write("a.bin", llm_c_bytes(counted(windows + 1)));
  const TokenSequence tokens = load_tokens(path, *load_corpus(path).tokenizer);
  Batches batches({.model = {.length = 1}, .batch = windows, .fixed_windows = true}, tokens);
  Ids first = batches.at(0).ids.values<std::int32_t>();
  if (windows > 2) CHECK(first != batches.at(1).ids.values<std::int32_t>());
  std::sort(first.begin(), first.end());
  CHECK(first == counted(windows));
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
