// Token files: their layouts, their widths, and the sample of a long held-out split.
#include <algorithm>
#include <catch2/catch.hpp>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "engine/random.h"
#include "nn/data/batches.h"
#include "tests/support/corpus_files.h"
#include "tests/support/data_files.h"

namespace tacet::testing::readers {

using Catch::Contains;

namespace {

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

Ids drawn_ids(Index vocabulary, std::size_t count = 20000) {
  Random random(0);
  Ids ids(count);
  for (std::int32_t& id : ids) id = static_cast<std::int32_t>(random.below(vocabulary));
  return ids;
}

}  // namespace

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
}

TEST_CASE_METHOD(Files, "A token file that would be misread is refused", "[readers]") {
  std::string weights = llm_c_bytes({1});
  weights.replace(0, 8, bare_id_bytes({20240326, 3}, 4));
  Ids padded(300000, 0);
  std::iota(padded.begin() + 200000, padded.begin() + 230000, 0);
  Ids labels = drawn_ids(128256);
  std::fill_n(labels.begin(), 15000, -100);
  const std::vector<std::pair<std::string, std::string>> cases{
      {bare_id_bytes(padded, 4), "32-bit ids"},
      {bare_id_bytes(labels, 4), "32-bit ids"},
      {bare_id_bytes(labels, 8), "64-bit ids"},
      {bare_id_bytes({5, 50256, -100, -100, 7}), "the label -100"},
      {bare_id_bytes(drawn_ids(4), 4), "32-bit ids"},
      {bare_id_bytes(drawn_ids(200), 1), "8-bit ids"},
      {bare_id_bytes(counted(64), 1), "8-bit ids"},
      {"Plain words, saved under the wrong name.", "hold text"},
      {"", "is empty"},
      {bare_id_bytes({1, 2}) + "\1", "has 5 bytes"},
      {bare_id_bytes(counted(50), 4), "32-bit ids"},
      {bare_id_bytes(counted(50), 8), "64-bit ids"},
      {float_id_bytes<float>(counted(50)), "32-bit floats"},
      {float_id_bytes<double>(counted(50)), "64-bit floats"},
      {llm_c_bytes({1, 2}).substr(0, 1026), "counts 2 ids"},
      {llm_c_bytes({1, 2}) + "ab", "counts 2 ids"},
      {llm_c_bytes({1, 2}).substr(0, 10), "in its header"},
      {llm_c_bytes({-1}, 4), "the id -1"},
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

TEST_CASE_METHOD(Files, "16-bit ids pass, whatever their vocabulary and padding", "[readers]") {
  for (const Index vocabulary : {2, 4, 65, 300, 50257, 65536}) {
    Ids ids = drawn_ids(vocabulary);
    for (const std::size_t size : {ids.size(), 20 * ids.size()}) {
      ids.resize(size);
      CHECK(load_corpus(write("a.bin", bare_id_bytes(ids))).train.ids(0, 3) ==
            Ids(ids.begin(), ids.begin() + 3));
    }
  }
}

TEST_CASE_METHOD(Files, "The format gives the width of bare ids", "[readers]") {
  const std::string ids = " 1 200 3";
  CHECK(text_as(DataFormat::u8, write("a.bin", bare_id_bytes({1, 200, 3}, 1))) == ids);
  CHECK(text_as(DataFormat::u16, write("a.dat", bare_id_bytes({1, 200, 3}))) == ids);
  CHECK(text_as(DataFormat::u32, write("a.gz", gzip_bytes(bare_id_bytes({1, 200, 3}, 4)))) == ids);
  CHECK(text_as(DataFormat::u32, FilledPipe(llm_c_bytes({1, 200, 3}, 4)).path()) == ids);
  CHECK(load_corpus(write("a.bin", bare_id_bytes(counted(50), 4)), "char", DataFormat::u16).train.size() ==
        90);
  CHECK_THROWS_WITH(text_as(DataFormat::u32, *this / "a.dat"), Contains("does not hold 32-bit"));
  CHECK_THROWS_WITH(text_as(DataFormat::u32, write("a.bin", llm_c_bytes({1, 2}))),
                    Contains("header for 16-bit"));
  CHECK_THROWS_WITH(text_as(DataFormat::u32, write("a.bin", bare_id_bytes({1, -100}, 4))),
                    Contains("id -100"));
}

TEST_CASE_METHOD(Files, "The sample of a long held-out split is spread over all of it", "[readers]") {
  Ids ids;
  for (std::int32_t quarter = 0; quarter < 4; ++quarter) ids.resize(ids.size() + 300000, quarter);
  const std::string train = write("train.bin", llm_c_bytes({0, 1}));
  const Corpus corpus = internal::load_requested_corpus(
      {{train}, {write("val.bin", llm_c_bytes(ids))}, {write("test.bin", llm_c_bytes(ids))}});
  for (const Ids& sample : {whole(corpus.valid), whole(corpus.test)}) {
    for (std::int32_t quarter = 0; quarter < 4; ++quarter)
      CHECK(std::ranges::count(sample, quarter) == 1 << 16);
  }
  CHECK(corpus.valid.document_starts().size() == 63);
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
  CHECK_THAT(corpus.contents, Contains("validation: a sample of 262144 of 536870912 tokens"));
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

}  // namespace tacet::testing::readers
