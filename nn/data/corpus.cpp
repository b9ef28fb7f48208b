#include "nn/data/corpus.h"

#include <algorithm>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/readers/splits.h"
#include "nn/tokenizers/vocabulary.h"

namespace tacet {
namespace {

using internal::Source;
using internal::Sources;
using internal::Splits;

/// Of token files. A run copies its validation split, and scores it whole many times.
constexpr Index most_held_out_tokens = Index{1} << 18;
constexpr Index tokens_in_stretch = 4096;  // of a sample

constexpr std::string_view blank_line = "\n\n";

/// For drawing a vocabulary. Where a text may be cut depends only on the kind of tokenizer, so `of_kind` may
/// be an empty one.
internal::TextPieces pieces_of(const std::vector<const Sources*>& splits, const Tokenizer& of_kind) {
  return [splits, &of_kind](const std::function<void(std::string_view)>& visit) {
    for (const Sources* split : splits) {
      Index documents = 0;
      for (const Source& source : *split) {
        source.read_documents(of_kind, [&](std::string_view piece, bool starts_document) {
          if (starts_document && documents++ > 0) visit(blank_line);
          visit(piece);
        });
      }
    }
  };
}

std::shared_ptr<const Tokenizer> tokenizer_of_ids(Splits& splits) {
  constexpr Index most_ids = Index{1} << 24;
  Index size = 1;
  for (const Source* source : splits.all()) {
    require(source->token_file() != nullptr, "'{}' is text, and other files hold token ids; {}",
            internal::name_of_texts({source->path()}), advice().name_file_tokenizer);
  }
  for (const Source* source : splits.all()) {
    size = std::max(size, source->token_file()->largest_id() + 1);
    require(size <= most_ids,
            "'{}' has the id {}, and ids run from 0 to {} at most; check how the file was made",
            source->path(), static_cast<std::int32_t>(size - 1), most_ids - 1);
  }
  return internal::id_tokenizer(size);
}

std::shared_ptr<const Tokenizer> tokenizer_for(Splits& splits, const std::string& name) {
  if (name == "byte") return internal::byte_tokenizer();
  const std::vector<Source*> sources = splits.all();
  const bool has_ids = std::any_of(sources.begin(), sources.end(), std::mem_fn(&Source::token_file));
  if (has_ids && (name == "char" || name == "word" || name == "ids")) return tokenizer_of_ids(splits);
  if (name != "char" && name != "word") {
    require(internal::path_exists(name),
            "unknown tokenizer '{}'; use char, byte, word, a tokenizer.json, or a folder with a tokenizer's "
            "files",
            name);
    return load_tokenizer(name);
  }

  for (Source* source : sources) source->keep_if_pipe();  // it is read now, and again for its tokens
  if (name == "char") {
    const auto of_kind = internal::character_tokenizer({});
    return internal::character_tokenizer(
        internal::characters_of(pieces_of({&splits.train, &splits.valid, &splits.test}, *of_kind)));
  }
  const auto of_kind = internal::word_tokenizer({"<unk>"});
  return internal::word_tokenizer(
      internal::common_words_of(pieces_of({&splits.train}, *of_kind), splits.valid.empty()));
}

std::vector<std::int32_t> separator_of(const Tokenizer& tokenizer) {
  if (const std::optional<std::int32_t> end = tokenizer.end_of_text()) return {*end};
  return tokenizer.encode(blank_line);
}

/// A separator belongs to the document after it. So the end of one document predicts it, and it predicts the
/// start of the next. Token files bring their own, since a shard may end anywhere.
TokenSequence joined_tokens(const Sources& sources, const Tokenizer& tokenizer,
                            internal::Warnings& warnings) {
  TokenSequence tokens({}, tokenizer.size());
  Index documents = 0;
  Index null_texts = 0;
  std::vector<std::string> with_null_texts;
  for (const Source& source : sources) {
    if (source.token_file()) {
      if (!tokenizer.end_of_text()) tokens.start_document(tokens.size());
      tokens.append(source.token_file());
      ++documents;
      continue;
    }
    const Index skipped = source.read_documents(tokenizer, [&](std::string_view piece, bool starts_document) {
      if (starts_document && documents++ > 0) {
        tokens.start_document(tokens.size());
        tokens.append(separator_of(tokenizer));
      }
      tokens.append(tokenizer.encode(piece));
    });
    null_texts += skipped;
    if (skipped > 0) with_null_texts.push_back(source.path());
  }
  if (null_texts > 0)
    warnings.add(fmt::format("skipped {} line{} whose text is null, in {}", null_texts,
                             null_texts == 1 ? "" : "s", internal::a_few_of(with_null_texts)));
  if (tokens.empty() && !sources.empty())
    fail("'{}'{} holds no tokens; give a file with text in it", sources[0].path(),
         sources.size() > 1 ? ", like the files after it," : "");
  return tokens;
}

/// The split is cut into equal parts, and a stretch is taken from the middle of each. A stretch starts a
/// document.
TokenSequence spread_sample(const TokenSequence& tokens) {
  constexpr Index stretches = most_held_out_tokens / tokens_in_stretch;
  TokenSequence sample;
  for (Index k = 0; k < stretches; ++k) {
    const Index middle = tokens.size() * (2 * k + 1) / (2 * stretches);
    const TokenSequence stretch = tokens.part(middle - tokens_in_stretch / 2, tokens_in_stretch);
    sample.start_document(sample.size());
    for (const Index start : stretch.document_starts()) sample.start_document(sample.size() + start);
    sample.append(stretch.ids(0, stretch.size()));
  }
  return sample;
}

TokenSequence scored_part(const TokenSequence& held_out, internal::HeldOutSample sample) {
  if (held_out.size() <= most_held_out_tokens || !held_out.has_token_files()) return held_out;
  return sample == internal::HeldOutSample::spread ? spread_sample(held_out)
                                                   : held_out.part(0, most_held_out_tokens);
}

std::string files_of(const Sources& sources) {
  std::vector<std::string> names;
  for (const Source& source : sources) names.push_back(internal::name_of_texts({source.path()}));
  return internal::a_few_of(names);
}

std::string line_for_split(const char* split, Index tokens, Index scored, const std::string& origin) {
  const std::string sample = scored < tokens ? fmt::format("a sample of {} of ", scored) : "";
  return fmt::format("  {}: {}{} tokens, from {}", split, sample, tokens, origin);
}

Corpus corpus_of(Splits& splits, const internal::DataRequest& request,
                 std::shared_ptr<const Tokenizer> tokenizer) {
  Corpus corpus{.tokenizer = std::move(tokenizer), .name = internal::name_of_texts(request.data)};
  const auto tokens_of = [&](const Sources& sources) {
    return joined_tokens(sources, *corpus.tokenizer, splits.warnings);
  };
  const TokenSequence first = tokens_of(splits.train);
  const bool is_cut = splits.valid.empty();
  const Index cut = is_cut ? internal::training_share(first.size()) : first.size();
  const TokenSequence valid = is_cut ? first.part(cut, first.size() - cut) : tokens_of(splits.valid);
  const TokenSequence test = tokens_of(splits.test);
  corpus.train = first.part(0, cut);
  corpus.valid = scored_part(valid, request.sample);
  corpus.test = scored_part(test, request.sample);
  corpus.warnings = splits.warnings.lines();

  std::vector<std::string> lines{
      line_for_split("training", cut, cut,
                     (is_cut ? "the first nine tenths of " : "") + files_of(splits.train)),
      line_for_split("validation", valid.size(), corpus.valid.size(),
                     is_cut ? "the last tenth" : files_of(splits.valid))};
  if (!test.empty())
    lines.push_back(line_for_split("test", test.size(), corpus.test.size(), files_of(splits.test)));
  corpus.contents = listed(lines, "\n");
  return corpus;
}

}  // namespace

std::vector<std::string> internal::DataRequest::paths() const {
  std::vector<std::string> all = data;
  all.insert(all.end(), valid.begin(), valid.end());
  all.insert(all.end(), test.begin(), test.end());
  return all;
}

std::optional<std::string> internal::DataRequest::pipe() const {
  for (const std::string& path : paths()) {
    if (is_pipe(path)) return path;
  }
  return {};
}

std::string internal::name_of_texts(const std::vector<std::string>& paths) {
  if (paths.empty() || paths[0].empty()) return "the built-in text";
  std::vector<std::string> names = paths;
  std::replace(names.begin(), names.end(), std::string("-"), std::string("standard input"));
  return listed(names, " + ");
}

Corpus internal::load_requested_corpus(const DataRequest& request,
                                       std::shared_ptr<const Tokenizer> tokenizer) {
  Splits splits(request, tokenizer->kind() == "byte");
  return corpus_of(splits, request, std::move(tokenizer));
}

Corpus internal::load_requested_corpus(const DataRequest& request, const std::string& tokenizer) {
  Splits splits(request, tokenizer == "byte");
  return corpus_of(splits, request, tokenizer_for(splits, tokenizer));
}

Corpus internal::load_validation(const DataRequest& request, std::shared_ptr<const Tokenizer> tokenizer) {
  Splits splits(request, tokenizer->kind() == "byte");
  Corpus corpus{.tokenizer = std::move(tokenizer), .name = name_of_texts(request.valid)};
  corpus.valid = joined_tokens(splits.valid, *corpus.tokenizer, splits.warnings);
  corpus.warnings = splits.warnings.lines();
  corpus.contents =
      line_for_split("scored", corpus.valid.size(), corpus.valid.size(), files_of(splits.valid));
  return corpus;
}

/// The text may be all of the run's, of which the last tenth was held out, or only the last of its files.
std::optional<Index> internal::start_of_validation(const TokenSequence& text, const TokenSequence& validation,
                                                   HeldOutSample sample) {
  for (const Index start : {training_share(text.size()), text.size() - validation.size()}) {
    if (start <= 0 || validation.empty()) continue;
    const TokenSequence end = scored_part(text.part(start, text.size() - start), sample);
    if (end.size() == validation.size() && end.ids(0, end.size()) == validation.ids(0, end.size()))
      return start;
  }
  return {};
}

TokenSequence load_tokens(const std::string& path, const Tokenizer& tokenizer, DataFormat format) {
  Splits splits({.valid = {path}, .format = format}, tokenizer.kind() == "byte");
  return joined_tokens(splits.valid, tokenizer, splits.warnings);
}

Corpus load_corpus(const std::string& path, std::shared_ptr<const Tokenizer> tokenizer, DataFormat format) {
  return internal::load_requested_corpus({.data = {path}, .format = format}, std::move(tokenizer));
}

Corpus load_corpus(const std::string& path, const std::string& tokenizer, DataFormat format) {
  return internal::load_requested_corpus({.data = {path}, .format = format}, tokenizer);
}

std::string Corpus::fingerprint() const {
  return fmt::format("{:016x}", train.fingerprint() + 3 * valid.fingerprint() + 5 * test.fingerprint());
}

void Corpus::require_windows(Index length) const {
  const auto check = [&](const char* split, const TokenSequence& tokens) {
    require(tokens.size() > length,
            "{} is too short: its {} split has {} tokens, and one window needs {}; {}", name, split,
            tokens.size(), length + 1, advice().shorten_window);
  };
  check("training", train);
  check("validation", valid);
  if (!test.empty()) check("test", test);
}

void Corpus::separate_documents() {
  const std::optional<std::int32_t> end = tokenizer->end_of_text();
  const TokenSequence& main = train.empty() ? valid : train;
  if (!end && main.has_token_files()) {
    warnings.push_back(
        fmt::format("each token file is taken as one document, for want of an end-of-text token; {}",
                    advice().name_file_tokenizer));
  } else if (!end && !train.empty() && train.document_starts().empty()) {
    warnings.push_back(fmt::format("{} is one document, so there is nothing to keep separate", name));
  }
  for (TokenSequence* split : {&train, &valid, &test}) *split = split->separated(end);
}

}  // namespace tacet
