// Internal: the five tokenizers, and the lists from which they are made.
#pragma once

#include <functional>
#include <optional>

#include "nn/tokenizers/added_tokens.h"
#include "nn/tokenizers/pre_tokenizer.h"
#include "nn/tokenizers/tokenizer.h"

namespace tacet::internal {

/// What vocabulary.json holds.
struct Vocabulary {
  std::string kind;
  std::vector<std::string> tokens;  // by id; none for "byte"

  // The rest is for "bpe".
  std::vector<std::string> merges;               // "left right", the first to apply first
  std::optional<std::vector<AddedToken>> added;  // if absent, <|endoftext|> where `tokens` has it
  bool nfc = false;                              // a text is put into Unicode's composed form
  Chunking chunking;
  bool whole_chunks = false;  // a chunk that is a token is taken as it is, whatever the merges would make
  std::string begin_token;    // what comes before a prompt, if anything
  std::string end_token;      // what joins documents; if empty, <|endoftext|> where that is one token
};

inline constexpr const char* unknown_word = "<unk>";

/// For "bpe": the added tokens, whether they are listed or implied.
std::vector<AddedToken> added_tokens_of(const Vocabulary& vocabulary);
/// For "bpe": how each of the 256 bytes is spelt.
std::vector<std::string> byte_tokens();

/// A tokenizer that its vocabulary describes in full.
class ListedTokenizer : public Tokenizer {
 public:
  explicit ListedTokenizer(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {}

  std::string kind() const final { return vocabulary_.kind; }
  Index size() const override { return static_cast<Index>(vocabulary_.tokens.size()); }
  std::string serialised() const final;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 protected:
  void require_id(Index id) const;

 private:
  Vocabulary vocabulary_;
};

/// Each throws if its lists are inconsistent.
std::shared_ptr<const Tokenizer> byte_tokenizer();
std::shared_ptr<const Tokenizer> character_tokenizer(std::vector<std::string> characters);
std::shared_ptr<const Tokenizer> word_tokenizer(std::vector<std::string> words);
std::shared_ptr<const Tokenizer> byte_pair_tokenizer(Vocabulary vocabulary);
std::shared_ptr<const Tokenizer> id_tokenizer(std::size_t size);

/// A text that can be read more than once. It hands its pieces, in order, to the function it is given.
using TextPieces = std::function<void(const std::function<void(std::string_view)>&)>;

/// Every character that occurs, in the order of their code points.
std::vector<std::string> characters_of(const TextPieces& text);

/// The special tokens, then the words seen often enough, commonest first. No piece may end inside a word.
/// Under `hold_out`, the last tenth of the words is not counted.
std::vector<std::string> common_words_of(const TextPieces& text, bool hold_out);

/// A file's first nine tenths train.
constexpr Index training_share(Index tokens) { return tokens * 9 / 10; }

}  // namespace tacet::internal
