// Tokenizers on disk: our vocabulary.json, and GPT-2's vocab.json with merges.txt.
#include "nn/text/tokenizer.h"

#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/files.h"
#include "engine/json.h"
#include "nn/text/text_cleaner.h"
#include "nn/text/vocabulary.h"

namespace tacet {
namespace {

using internal::Vocabulary;

constexpr const char* vocabulary_file = "/vocabulary.json";

std::vector<std::string> vocabulary_list(const nlohmann::json& file, const char* key,
                                         const std::string& path) {
  const auto check = [&](bool holds) {
    require(holds, "'{}' is damaged: `{}` is not a list of strings; restore it from a good copy", path, key);
  };
  check(file.contains(key) && file[key].is_array());
  std::vector<std::string> list;
  for (const nlohmann::json& entry : file[key]) check(entry.is_string()), list.push_back(entry);
  return list;
}

Vocabulary read_own_vocabulary(const std::string& path) {
  const nlohmann::json file = internal::parse_json_object(internal::read_file(path), path);
  return {file.contains("kind") && file["kind"].is_string() ? file["kind"].get<std::string>() : "",
          vocabulary_list(file, "tokens", path), vocabulary_list(file, "merges", path)};
}

/// vocab.json maps each token to its id.
std::vector<std::string> read_gpt2_tokens(const std::string& path) {
  const nlohmann::json file = internal::parse_json_object(internal::read_file(path), path);
  std::vector<std::string> tokens(file.size());
  for (const auto& item : file.items()) {
    const std::size_t id =
        item.value().is_number_unsigned() ? item.value().get<std::size_t>() : tokens.size();
    require(id < tokens.size() && tokens[id].empty() && !item.key().empty(),
            "'{}' is damaged: its {} tokens are not numbered from 0, each once; restore it from a good copy",
            path, tokens.size());
    tokens[id] = item.key();
  }
  return tokens;
}

std::vector<std::string> read_gpt2_merges(const std::string& path) {
  std::string text = internal::read_file(path);
  try {
    text = internal::TextCleaner().add(text, true);
  } catch (const Error&) {
    fail("'{}' is damaged: it is not UTF-8 text; restore it from a good copy", path);
  }
  std::vector<std::string> merges = split(text, '\n');
  std::erase_if(merges, [](const std::string& line) { return line.empty() || line.starts_with("#version"); });
  return merges;
}

std::shared_ptr<const Tokenizer> tokenizer_of(Vocabulary vocabulary) {
  if (vocabulary.kind == "byte") return internal::byte_tokenizer();
  require(!vocabulary.tokens.empty(), "it has no tokens");
  if (vocabulary.kind == "char") return internal::character_tokenizer(std::move(vocabulary.tokens));
  if (vocabulary.kind == "word") return internal::word_tokenizer(std::move(vocabulary.tokens));
  require(vocabulary.kind == "bpe", "its kind is not char, byte, word or bpe");
  return internal::byte_pair_tokenizer(std::move(vocabulary.tokens), std::move(vocabulary.merges));
}

}  // namespace

std::string internal::ListedTokenizer::serialised() const {
  const nlohmann::json file{
      {"kind", vocabulary_.kind}, {"tokens", vocabulary_.tokens}, {"merges", vocabulary_.merges}};
  return file.dump() + "\n";
}

void internal::ListedTokenizer::require_id(Index id) const {
  require(id >= 0 && id < size(), "there is no token {} in a vocabulary of {}", id, size());
}

std::string Tokenizer::decode(const std::vector<std::int32_t>& ids) const {
  std::string text;
  for (const std::int32_t id : ids) text += bytes(id);
  return text;
}

void Tokenizer::save(const std::string& folder) const {
  internal::write_file(folder + vocabulary_file, serialised());
}

std::shared_ptr<const Tokenizer> load_tokenizer(const std::string& folder) {
  const bool own = internal::path_exists(folder + vocabulary_file);
  const std::string path = folder + (own ? vocabulary_file : "/vocab.json");
  require(internal::path_exists(path),
          "'{}' has neither a run's vocabulary.json nor GPT-2's vocab.json and merges.txt; check the path",
          folder);
  Vocabulary vocabulary =
      own ? read_own_vocabulary(path)
          : Vocabulary{"bpe", read_gpt2_tokens(path), read_gpt2_merges(folder + "/merges.txt")};
  try {
    return tokenizer_of(std::move(vocabulary));
  } catch (const Error& error) {
    fail("'{}' is damaged: {}; restore it{} from a good copy", path, error.what(),
         own ? "" : " and merges.txt");
  }
}

}  // namespace tacet
