// A folder of data files, and the text that the readers make of them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/check.h"
#include "nn/data/corpus.h"
#include "tests/support/samples.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing::readers {

using internal::DataRequest;
using Ids = std::vector<std::int32_t>;

inline Ids whole(const TokenSequence& tokens) { return tokens.ids(0, tokens.size()); }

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

  static std::string text_as(DataFormat format, const std::string& path,
                             const std::string& tokenizer = "char") {
    std::string all = splits({.data = {path}, .format = format}, tokenizer);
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

}  // namespace tacet::testing::readers
