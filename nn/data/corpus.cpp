#include "nn/data/corpus.h"

#include <algorithm>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/data/stories.h"
#include "nn/data/text_cleaner.h"
#include "nn/data/vocabulary.h"

namespace tacet {
namespace {

using PieceVisitor = std::function<void(std::string_view)>;

constexpr std::uint64_t text_piece_bytes = 1 << 20;

/// Streams a file, or the built-in text for an empty path, in pieces that `tokenizer` can encode one by one.
void read_text_pieces(const std::string& path, const Tokenizer& tokenizer, const PieceVisitor& visit) {
  if (path.empty()) return visit(internal::built_in_text());
  const internal::InputFile file(path);
  require(file.size() > 0, "'{}' is empty; give a file with text in it", path);
  internal::TextCleaner cleaner;
  std::string bytes, text;
  for (std::uint64_t offset = 0; offset < file.size(); offset += bytes.size()) {
    // While no place to cut turns up, the reads double, so the search stays linear.
    bytes.resize(std::min(std::max<std::uint64_t>(text_piece_bytes, text.size()), file.size() - offset));
    file.read(offset, bytes.data(), bytes.size());
    const bool last = offset + bytes.size() == file.size();
    try {
      text += tokenizer.kind() == "byte" ? bytes : cleaner.add(bytes, last);
      const std::size_t ready = last ? text.size() : tokenizer.settled(text);
      visit(std::string_view(text).substr(0, ready));
      text.erase(0, ready);
    } catch (const Error& error) {
      fail("in '{}': {}", path, error.what());
    }
  }
}

/// One file to cut in two, or the training, validation and perhaps test files.
std::vector<std::string> corpus_files(const std::string& path) {
  if (!internal::is_folder(path)) return {path};
  const std::string folder = path.ends_with('/') ? path : path + "/";
  std::vector<std::string> files;
  for (const std::string name : {"train.txt", "valid.txt", "test.txt"}) {
    const bool found = internal::path_exists(folder + name);
    require(found || name == "test.txt",
            "the folder '{}' has no {}; it needs train.txt and valid.txt, or else name one text file", path,
            name);
    if (found) files.push_back(folder + name);
  }
  return files;
}

std::shared_ptr<const Tokenizer> tokenizer_for(const std::vector<std::string>& files,
                                               const std::string& name) {
  if (name == "byte") return internal::byte_tokenizer();
  // Where a text may be cut depends only on the kind of tokenizer, so an empty one of that kind reads it.
  if (name == "char") {
    return internal::character_tokenizer(internal::characters_of([&](const PieceVisitor& visit) {
      for (const std::string& file : files) read_text_pieces(file, *internal::character_tokenizer({}), visit);
    }));
  }
  if (name == "word") {
    const auto training_text = [&](const PieceVisitor& visit) {
      read_text_pieces(files[0], *internal::word_tokenizer({"<unk>"}), visit);
    };
    return internal::word_tokenizer(internal::common_words_of(training_text, files.size() == 1));
  }
  require(internal::is_folder(name),
          "unknown tokenizer '{}'; use char, byte, word, or a folder with vocab.json and merges.txt", name);
  return load_tokenizer(name);
}

}  // namespace

TokenSequence load_tokens(const std::string& path, const Tokenizer& tokenizer) {
  TokenSequence tokens({}, tokenizer.size());
  read_text_pieces(path, tokenizer, [&](std::string_view piece) { tokens.append(tokenizer.encode(piece)); });
  require(!tokens.empty(), "'{}' holds no tokens; give a file with text in it", path);
  return tokens;
}

Corpus load_corpus(const std::string& path, std::shared_ptr<const Tokenizer> tokenizer) {
  const std::vector<std::string> files = corpus_files(path);
  Corpus corpus{.tokenizer = std::move(tokenizer), .name = path.empty() ? "the built-in text" : path};
  const TokenSequence first = load_tokens(files[0], *corpus.tokenizer);
  const Index cut = files.size() == 1 ? internal::training_share(first.size()) : first.size();
  corpus.train = first.part(0, cut);
  corpus.valid =
      files.size() == 1 ? first.part(cut, first.size() - cut) : load_tokens(files[1], *corpus.tokenizer);
  if (files.size() == 3) corpus.test = load_tokens(files[2], *corpus.tokenizer);
  return corpus;
}

Corpus load_corpus(const std::string& path, const std::string& tokenizer) {
  return load_corpus(path, tokenizer_for(corpus_files(path), tokenizer));
}

std::string Corpus::fingerprint() const {
  return fmt::format("{:016x}", train.fingerprint() + 3 * valid.fingerprint() + 5 * test.fingerprint());
}

void Corpus::require_windows(Index length) const {
  const auto check = [&](const char* split, const TokenSequence& tokens) {
    require(tokens.size() > length,
            "{} is too short: its {} split has {} tokens, and one window needs {}; {}", name, split,
            tokens.size(), length + 1, cures::shorten_window);
  };
  check("training", train);
  check("validation", valid);
  if (!test.empty()) check("test", test);
}

}  // namespace tacet
