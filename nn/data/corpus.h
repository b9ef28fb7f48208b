// Files of text, JSON Lines or token ids as one sequence of ids; docs/data.md describes them. Text is
// streamed, so only its ids are held, and token files are mapped. Except under the byte tokenizer, a
// byte-order mark is dropped, UTF-16 with a mark is converted, and CRLF becomes LF.
#pragma once

#include "nn/data/token_sequence.h"
#include "nn/data/tokenizer.h"

namespace tacet {

struct Corpus {
  std::shared_ptr<const Tokenizer> tokenizer;
  TokenSequence train, valid, test;   // `test` is empty if there is none
  std::string name;                   // for messages: the path, or "the built-in text"
  std::vector<std::string> warnings;  // of what was left out, or may not have been read as was meant
  Index reader = 1;                   // internal: the oldest that gives these tokens; see DataRequest

  /// Internal: 16 hex digits from the ids, by which a resumed run notices that its data has changed.
  std::string fingerprint() const;
  /// Throws, with the cure, unless every split has the length + 1 tokens of one window.
  void require_windows(Index length) const;
  /// Internal: marks every split to be read document by document.
  void separate_documents();
};

/// `path` is a file, whose last tenth validates; a folder, whose files' names may give the splits; or empty,
/// for the built-in text. `tokenizer` is "char", "byte" or "word", and the vocabulary is then drawn from the
/// text; or it is a path for `load_tokenizer`. Token files have no characters or words, so under those two
/// names their vocabulary is their largest id + 1.
Corpus load_corpus(const std::string& path, const std::string& tokenizer = "char");
/// The same under an existing tokenizer, such as a run's.
Corpus load_corpus(const std::string& path, std::shared_ptr<const Tokenizer> tokenizer);

/// The whole of one file.
TokenSequence load_tokens(const std::string& path, const Tokenizer& tokenizer);

namespace internal {

/// Where the data is. Each list holds files, folders and pipes, which are joined.
struct DataRequest {
  std::vector<std::string> data;         // none is the built-in text
  std::vector<std::string> valid, test;  // in place of the splits that `data` has
  std::string text_key;                  // of JSON Lines; empty for "text"
  Index reader = 2;                      // 1 takes every file for plain text, as runs of format 1 did

  std::vector<std::string> paths() const;
  /// The first path that can be read only once, if any.
  std::optional<std::string> pipe() const;
};

Corpus load_requested_corpus(const DataRequest& request, const std::string& tokenizer = "char");
Corpus load_requested_corpus(const DataRequest& request, std::shared_ptr<const Tokenizer> tokenizer);
/// Only `valid`, and the whole of that.
Corpus load_validation(const DataRequest& request, std::shared_ptr<const Tokenizer> tokenizer);

std::string name_of_texts(const std::vector<std::string>& paths);

}  // namespace internal
}  // namespace tacet
