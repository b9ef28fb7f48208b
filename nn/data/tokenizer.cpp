// Tokenizers on disk: our vocabulary.json, or else Hugging Face's files.
#include "nn/data/tokenizer.h"

#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/json.h"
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

std::vector<internal::AddedToken> added_in_vocabulary(const nlohmann::json& list, const std::string& path) {
  std::vector<internal::AddedToken> added;
  for (const nlohmann::json& entry : list) {
    require(entry.contains("content") && entry["content"].is_string() && entry["content"] != "",
            "'{}' is damaged: an added token has no text; restore it from a good copy", path);
    const auto flag = [&](const char* name) { return entry.contains(name) && entry[name] == true; };
    added.push_back({entry["content"], flag("normalized"), flag("lstrip"), flag("rstrip")});
  }
  return added;
}

Vocabulary read_own_vocabulary(const std::string& path) {
  const nlohmann::json file = internal::parse_json_object(internal::read_file(path), path);
  Vocabulary vocabulary{
      file.contains("kind") && file["kind"].is_string() ? file["kind"].get<std::string>() : "",
      vocabulary_list(file, "tokens", path), vocabulary_list(file, "merges", path)};
  if (file.contains("added")) vocabulary.added = added_in_vocabulary(file["added"], path);
  vocabulary.prefix_space = file.contains("prefix_space") && file["prefix_space"] == true;
  if (file.contains("end") && file["end"].is_string()) vocabulary.end_token = file["end"];
  return vocabulary;
}

std::shared_ptr<const Tokenizer> tokenizer_of(Vocabulary vocabulary) {
  if (vocabulary.kind == "byte") return internal::byte_tokenizer();
  require(!vocabulary.tokens.empty(), "it has no tokens");
  if (vocabulary.kind == "char") return internal::character_tokenizer(std::move(vocabulary.tokens));
  if (vocabulary.kind == "word") return internal::word_tokenizer(std::move(vocabulary.tokens));
  require(vocabulary.kind == "bpe", "its kind is not char, byte, word or bpe");
  return internal::byte_pair_tokenizer(std::move(vocabulary));
}

}  // namespace

std::string internal::ListedTokenizer::serialised() const {
  nlohmann::json file{
      {"kind", vocabulary_.kind}, {"tokens", vocabulary_.tokens}, {"merges", vocabulary_.merges}};
  if (vocabulary_.added) {
    file["added"] = nlohmann::json::array();
    for (const AddedToken& token : *vocabulary_.added) {
      file["added"].push_back({{"content", token.content},
                               {"normalized", token.normalized},
                               {"lstrip", token.lstrip},
                               {"rstrip", token.rstrip}});
    }
  }
  if (vocabulary_.prefix_space) file["prefix_space"] = true;
  if (!vocabulary_.end_token.empty()) file["end"] = vocabulary_.end_token;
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
  for (const std::string name : {vocabulary_file, "/tokenizer.json", "/vocab.json"}) {
    if (!internal::path_exists(folder + name)) continue;
    Vocabulary vocabulary = name == vocabulary_file ? read_own_vocabulary(folder + name)
                                                    : internal::read_hugging_face_vocabulary(folder);
    try {
      return tokenizer_of(std::move(vocabulary));
    } catch (const Error& error) {
      fail("'{}' is damaged: {}; restore it{} from a good copy", folder + name, error.what(),
           name == "/vocab.json" ? " and merges.txt" : "");
    }
  }
  fail("'{}' has neither a run's vocabulary.json nor GPT-2's vocab.json and merges.txt; check the path",
       folder);
}

}  // namespace tacet
