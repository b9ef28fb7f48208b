// Files of text, JSON Lines or token ids as one sequence of ids; docs/data.md describes them. Text is
// streamed, so only its ids are held, and token files are mapped. Except under the byte tokenizer, a
// byte-order mark is dropped, UTF-16 with a mark is converted, and CRLF becomes LF.
#pragma once

#include "nn/data/token_sequence.h"
#include "nn/tokenizers/tokenizer.h"

namespace tacet {

/// What a file holds: text, JSON Lines, or token ids of 8, 16 or 32 bits.
enum class DataFormat { by_extension, text, jsonl, u8, u16, u32 };

struct Corpus {
  std::shared_ptr<const Tokenizer> tokenizer;
  TokenSequence train, valid, test;   // `test` is empty if there is none
  std::string name;                   // for messages: the path, or "the built-in text"
  std::vector<std::string> warnings;  // of what was left out
  std::string contents;               // a line for each split: its size and its files

  /// 16 hex digits from the ids, by which a resumed run notices that its data has changed.
  std::string fingerprint() const;
  /// Throws, with advice, unless every split has the length + 1 tokens of one window.
  void require_windows(Index length) const;
  /// Marks every split to be read document by document.
  void separate_documents();
};

/// `path` is a file, whose last tenth validates; a folder, whose files' names may give the splits; or empty,
/// for the built-in text. `tokenizer` is "char", "byte" or "word", and the vocabulary is then drawn from the
/// text; or it is a path for `load_tokenizer`. Token files have no characters or words, so under those two
/// names their vocabulary is their largest id + 1.
Corpus load_corpus(const std::string& path, const std::string& tokenizer = "char",
                   DataFormat format = DataFormat::by_extension);
/// The same under an existing tokenizer, such as a run's.
Corpus load_corpus(const std::string& path, std::shared_ptr<const Tokenizer> tokenizer,
                   DataFormat format = DataFormat::by_extension);

/// The whole of one file.
TokenSequence load_tokens(const std::string& path, const Tokenizer& tokenizer,
                          DataFormat format = DataFormat::by_extension);

namespace internal {

/// How a folder is divided.
enum class SplitsBy { names, none };
/// Which tokens of a long held-out split in token files are scored.
enum class HeldOutSample { spread, first };

/// Where the data is. Each list holds files, folders and pipes, which are joined.
struct DataRequest {
  std::vector<std::string> data;         // none is the built-in text
  std::vector<std::string> valid, test;  // in place of the splits that `data` has
  std::string text_key;                  // of JSON Lines; empty for "text"
  DataFormat format = DataFormat::by_extension;
  SplitsBy splits = SplitsBy::names;
  // Only runs that began in format 1 or 2 change these two.
  HeldOutSample sample = HeldOutSample::spread;
  bool repeats_files = false;  // a file is read as often as it is named

  std::vector<std::string> paths() const;
  /// The first path that can be read only once, if any.
  std::optional<std::string> pipe() const;
};

Corpus load_requested_corpus(const DataRequest& request, const std::string& tokenizer = "char");
Corpus load_requested_corpus(const DataRequest& request, std::shared_ptr<const Tokenizer> tokenizer);
/// Only `valid`, and the whole of that.
Corpus load_validation(const DataRequest& request, std::shared_ptr<const Tokenizer> tokenizer);

/// If `text` is one whose end a run held out as `validation`: how many tokens come before that end.
std::optional<Index> start_of_validation(const TokenSequence& text, const TokenSequence& validation,
                                         HeldOutSample sample);

std::string name_of_texts(const std::vector<std::string>& paths);

}  // namespace internal
}  // namespace tacet
