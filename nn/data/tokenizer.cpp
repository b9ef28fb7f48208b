// Tokenizers on disk: our vocabulary.json, and GPT-2's vocab.json with merges.txt, or tokenizer.json.
#include "nn/data/tokenizer.h"

#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/json.h"
#include "nn/data/text_cleaner.h"
#include "nn/data/vocabulary.h"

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
  for (const nlohmann::json& entry : file[key]) {
    check(entry.is_string());
    list.push_back(entry);
  }
  return list;
}

Vocabulary read_own_vocabulary(const std::string& path) {
  const nlohmann::json file = internal::parse_json_object(internal::read_file(path), path);
  return {file.contains("kind") && file["kind"].is_string() ? file["kind"].get<std::string>() : "",
          vocabulary_list(file, "tokens", path), vocabulary_list(file, "merges", path)};
}

/// `file` maps each token to its id.
std::vector<std::string> tokens_by_id(const nlohmann::json& file, const std::string& path) {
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

Vocabulary read_gpt2_vocabulary(const std::string& path) {
  return {"bpe", tokens_by_id(internal::parse_json_object(internal::read_file(path), path), path),
          read_gpt2_merges(path.substr(0, path.rfind('/')) + "/merges.txt")};
}

/// Newer releases of Hugging Face's library save this one file. It can describe many kinds of tokenizer.
Vocabulary read_tokenizer_json(const std::string& path) {
  const nlohmann::json file = internal::parse_json_object(internal::read_file(path), path), none;
  const auto at = [&](const char* place) -> const nlohmann::json& {
    const nlohmann::json::json_pointer pointer(place);
    return file.contains(pointer) ? file.at(pointer) : none;
  };
  require(at("/normalizer").is_null() && at("/pre_tokenizer/type") == "ByteLevel" &&
              at("/pre_tokenizer/add_prefix_space") == false && at("/pre_tokenizer/use_regex") != false &&
              at("/model/ignore_merges") != true && at("/model/vocab").is_object() &&
              at("/model/merges").is_array(),
          "'{}' does not describe a byte-pair tokenizer like GPT-2's, and no other kind can be read", path);
  Vocabulary vocabulary{"bpe", tokens_by_id(at("/model/vocab"), path)};
  const auto text = [](const nlohmann::json& value) {
    return value.is_string() ? value.get<std::string>() : "";
  };
  for (const nlohmann::json& merge : at("/model/merges"))
    vocabulary.merges.push_back(merge.is_array() && merge.size() == 2 ? text(merge[0]) + " " + text(merge[1])
                                                                      : text(merge));
  return vocabulary;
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
  for (const auto& [name, read] : {std::pair(vocabulary_file, &read_own_vocabulary),
                                   {"/vocab.json", &read_gpt2_vocabulary},
                                   {"/tokenizer.json", &read_tokenizer_json}}) {
    if (!internal::path_exists(folder + name)) continue;
    Vocabulary vocabulary = read(folder + name);
    try {
      return tokenizer_of(std::move(vocabulary));
    } catch (const Error& error) {
      fail("'{}' is damaged: {}; restore it{} from a good copy", folder + name, error.what(),
           read == &read_gpt2_vocabulary ? " and merges.txt" : "");
    }
  }
  fail("'{}' has neither a run's vocabulary.json nor GPT-2's vocab.json and merges.txt; check the path",
       folder);
}

}  // namespace tacet
