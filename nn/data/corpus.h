// Text files as token ids. Files are streamed, so only the ids are ever held. Except under the byte
// tokenizer, a byte-order mark is dropped, UTF-16 with a mark is converted, and CRLF becomes LF.
#pragma once

#include "nn/data/token_sequence.h"
#include "nn/data/tokenizer.h"

namespace tacet {

struct Corpus {
  std::shared_ptr<const Tokenizer> tokenizer;
  TokenSequence train, valid, test;  // `test` is empty if there is none
  std::string name;                  // for messages: the path, or "the built-in text"

  /// Internal: 16 hex digits from all the ids, by which a resumed run notices that its data has changed.
  std::string fingerprint() const;
  /// Throws, with the cure, unless every split has the length + 1 tokens of one window.
  void require_windows(Index length) const;
};

/// `path` is a text file, whose last tenth validates; a folder with train.txt, valid.txt and perhaps
/// test.txt; or empty, for the built-in text. `tokenizer` is "char", "byte" or "word", and the vocabulary is
/// then drawn from the text; or it is a folder for `load_tokenizer`.
Corpus load_corpus(const std::string& path, const std::string& tokenizer = "char");
/// The same under an existing tokenizer, such as a run's.
Corpus load_corpus(const std::string& path, std::shared_ptr<const Tokenizer> tokenizer);

/// The whole of one text file.
TokenSequence load_tokens(const std::string& path, const Tokenizer& tokenizer);

namespace internal {

/// The same for any number of paths, whose texts are joined split by split. None is the built-in text.
Corpus load_joined_corpus(const std::vector<std::string>& paths, const std::string& tokenizer = "char");
Corpus load_joined_corpus(const std::vector<std::string>& paths, std::shared_ptr<const Tokenizer> tokenizer);
TokenSequence load_joined_tokens(const std::vector<std::string>& files, const Tokenizer& tokenizer);
std::string name_of_texts(const std::vector<std::string>& paths);

}  // namespace internal
}  // namespace tacet
