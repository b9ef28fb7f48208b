// Text to token ids and back. To make a tokenizer for a new text, see corpus.h.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/types.h"

namespace tacet {

class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  /// "char", "byte", "word" or "bpe"; or "ids", for token files with no tokenizer.
  virtual std::string kind() const = 0;
  /// Ids run from 0 to size − 1.
  virtual Index size() const = 0;
  /// Throws if the text is not UTF-8 (except under "byte"), and names a character that the vocabulary lacks.
  virtual std::vector<std::int32_t> encode(std::string_view text) const = 0;
  /// What a token prints as. It may be only part of a UTF-8 character; a word has a space before it.
  virtual std::string bytes(Index id) const = 0;
  std::string decode(const std::vector<std::int32_t>& ids) const;

  /// Writes vocabulary.json into an existing folder, atomically.
  void save(const std::string& folder) const;
  /// The contents of that file, but for `source_files`. Two tokenizers are alike if these are.
  virtual std::string serialised() const = 0;

  /// How much of `text`, which is the start of a longer one, encodes the same whatever follows.
  virtual std::size_t settled(std::string_view text) const { return text.size(); }
  /// The id that joins documents, if there is one.
  virtual std::optional<std::int32_t> end_of_text() const { return {}; }
  /// The id that a model expects before a prompt, if there is one. `encode` does not add it.
  virtual std::optional<std::int32_t> begin_of_text() const { return {}; }

  /// The files of settings in the Hugging Face folder that it came from, as texts by name. They go
  /// wherever it is saved, so that an export can give back all that Tacet does not read.
  std::map<std::string, std::string> source_files;
};

/// From a run's folder (vocabulary.json), from a Hugging Face folder (tokenizer.json, or else vocab.json and
/// merges.txt), or from the path of a tokenizer.json.
std::shared_ptr<const Tokenizer> load_tokenizer(const std::string& path);

}  // namespace tacet
