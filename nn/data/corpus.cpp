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

using Paths = std::vector<std::string>;

/// Each file is a document. The tokenizer's end-of-text token, or else a blank line, stands between two.
void read_documents(const Paths& files, const Tokenizer& tokenizer, const PieceVisitor& visit) {
  const bool has_mark = tokenizer.kind() == "bpe" && tokenizer.encode(internal::end_of_text).size() == 1;
  for (const std::string& file : files) {
    if (&file != files.data()) visit(has_mark ? internal::end_of_text : "\n\n");
    read_text_pieces(file, tokenizer, visit);
  }
}

/// With no validation files, the training text is cut in two.
struct Splits {
  Paths train, valid, test;

  explicit Splits(const Paths& paths) {
    for (const std::string& path : paths) {
      if (internal::is_folder(path)) {
        add_folder(path);
      } else {
        train.push_back(path);
      }
    }
    if (paths.empty()) train = {""};
  }

  void add_folder(const std::string& path) {
    const std::string folder = path.ends_with('/') ? path : path + "/";
    for (const auto& [name, files] :
         {std::pair("train.txt", &train), {"valid.txt", &valid}, {"test.txt", &test}}) {
      const bool found = internal::path_exists(folder + name);
      require(found || files == &test,
              "the folder '{}' has no {}; it needs train.txt and valid.txt, or else name one text file", path,
              name);
      if (found) files->push_back(folder + name);
    }
  }
};

std::shared_ptr<const Tokenizer> tokenizer_for(const Splits& splits, const std::string& name) {
  if (name == "byte") return internal::byte_tokenizer();
  // Where a text may be cut depends only on the kind of tokenizer, so an empty one of that kind reads it.
  if (name == "char") {
    return internal::character_tokenizer(internal::characters_of([&](const PieceVisitor& visit) {
      for (const Paths& files : {splits.train, splits.valid, splits.test})
        read_documents(files, *internal::character_tokenizer({}), visit);
    }));
  }
  if (name == "word") {
    const auto training_text = [&](const PieceVisitor& visit) {
      read_documents(splits.train, *internal::word_tokenizer({"<unk>"}), visit);
    };
    return internal::word_tokenizer(internal::common_words_of(training_text, splits.valid.empty()));
  }
  require(internal::is_folder(name),
          "unknown tokenizer '{}'; use char, byte, word, or a folder with vocab.json and merges.txt", name);
  return load_tokenizer(name);
}

}  // namespace

TokenSequence internal::load_joined_tokens(const Paths& files, const Tokenizer& tokenizer) {
  TokenSequence tokens({}, tokenizer.size());
  read_documents(files, tokenizer, [&](std::string_view piece) { tokens.append(tokenizer.encode(piece)); });
  require(!tokens.empty(), "'{}' holds no tokens; give a file with text in it", listed(files));
  return tokens;
}

std::string internal::name_of_texts(const Paths& paths) {
  return paths.empty() || paths[0].empty() ? "the built-in text" : listed(paths, " + ");
}

Corpus internal::load_joined_corpus(const Paths& paths, std::shared_ptr<const Tokenizer> tokenizer) {
  const Splits splits(paths);
  Corpus corpus{.tokenizer = std::move(tokenizer), .name = name_of_texts(paths)};
  const TokenSequence first = load_joined_tokens(splits.train, *corpus.tokenizer);
  const Index cut = splits.valid.empty() ? training_share(first.size()) : first.size();
  corpus.train = first.part(0, cut);
  corpus.valid = splits.valid.empty() ? first.part(cut, first.size() - cut)
                                      : load_joined_tokens(splits.valid, *corpus.tokenizer);
  if (!splits.test.empty()) corpus.test = load_joined_tokens(splits.test, *corpus.tokenizer);
  return corpus;
}

Corpus internal::load_joined_corpus(const Paths& paths, const std::string& tokenizer) {
  return load_joined_corpus(paths, tokenizer_for(Splits(paths), tokenizer));
}

TokenSequence load_tokens(const std::string& path, const Tokenizer& tokenizer) {
  return internal::load_joined_tokens({path}, tokenizer);
}

Corpus load_corpus(const std::string& path, std::shared_ptr<const Tokenizer> tokenizer) {
  return internal::load_joined_corpus({path}, std::move(tokenizer));
}

Corpus load_corpus(const std::string& path, const std::string& tokenizer) {
  return internal::load_joined_corpus({path}, tokenizer);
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
