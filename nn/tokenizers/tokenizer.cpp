// Tokenizers on disk: our vocabulary.json, or else Hugging Face's files.
#include "nn/tokenizers/tokenizer.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/json.h"
#include "nn/tokenizers/hugging_face.h"

namespace tacet {
namespace {

using internal::Vocabulary;

constexpr const char* vocabulary_file = "/vocabulary.json";

std::vector<internal::AddedToken> added_in_vocabulary(const nlohmann::json& list, const std::string& path) {
  std::vector<internal::AddedToken> added;
  for (const nlohmann::json& entry : list) {
    const auto flag = [&](const char* name) { return entry.value(name, false); };
    added.push_back({entry.value("content", ""), flag("normalized"), flag("lstrip"), flag("rstrip")});
    internal::require_sound(!added.back().content.empty(), path, "an added token has no text");
  }
  return added;
}

/// Each is written only where it differs from GPT-2's.
void read_byte_pair_settings(const nlohmann::json& file, Vocabulary& vocabulary) {
  vocabulary.nfc = file.value("nfc", false);
  for (const nlohmann::json& split : file.value("splits", nlohmann::json::array()))
    vocabulary.chunking.splits.push_back({split.at("regex"), split.at("behavior"), split.at("invert")});
  vocabulary.chunking.prefix_space = file.value("prefix_space", false);
  vocabulary.chunking.gpt2_split = file.value("gpt2_split", true);
  vocabulary.whole_chunks = file.value("whole_chunks", false);
  vocabulary.begin_token = file.value("begin", "");
  vocabulary.end_token = file.value("end", "");
}

void write_byte_pair_settings(const Vocabulary& vocabulary, nlohmann::json& file) {
  if (vocabulary.nfc) file["nfc"] = true;
  for (const internal::Split& split : vocabulary.chunking.splits)
    file["splits"].push_back(
        {{"regex", split.regex}, {"behavior", split.behavior}, {"invert", split.invert}});
  if (vocabulary.chunking.prefix_space) file["prefix_space"] = true;
  if (!vocabulary.chunking.gpt2_split) file["gpt2_split"] = false;
  if (vocabulary.whole_chunks) file["whole_chunks"] = true;
  if (!vocabulary.begin_token.empty()) file["begin"] = vocabulary.begin_token;
  if (!vocabulary.end_token.empty()) file["end"] = vocabulary.end_token;
}

Vocabulary read_own_vocabulary(const std::string& path, internal::TextsByName& source_files) {
  const nlohmann::json file = internal::parse_json_object(internal::read_file(path), path);
  try {
    Vocabulary vocabulary{file.at("kind"), file.at("tokens"), file.at("merges")};
    if (file.contains("added")) vocabulary.added = added_in_vocabulary(file["added"], path);
    read_byte_pair_settings(file, vocabulary);
    source_files.merge(file.value("source_files", internal::TextsByName()));
    return vocabulary;
  } catch (const nlohmann::json::exception&) {
    internal::fail_as_damaged(path, "a list or a setting is missing, or has the wrong form");
  }
}

std::shared_ptr<const Tokenizer> tokenizer_of(Vocabulary vocabulary) {
  if (vocabulary.kind == "byte") return internal::byte_tokenizer();
  require(!vocabulary.tokens.empty(), "it has no tokens");
  if (vocabulary.kind == "char") return internal::character_tokenizer(std::move(vocabulary.tokens));
  if (vocabulary.kind == "word") return internal::word_tokenizer(std::move(vocabulary.tokens));
  if (vocabulary.kind == "ids") return internal::id_tokenizer(vocabulary.tokens.size());
  require(vocabulary.kind == "bpe", "its kind is not char, byte, word, ids or bpe");
  return internal::byte_pair_tokenizer(std::move(vocabulary));
}

/// The file that holds the tokens: `path` itself, or one in that folder.
std::string tokenizer_file_at(const std::string& path) {
  const bool is_file = internal::path_exists(path) && !internal::is_folder(path);
  const std::filesystem::path fuller = std::filesystem::path(path).replace_filename("tokenizer.json");
  if (is_file && std::filesystem::path(path).filename() == "vocab.json" && internal::path_exists(fuller))
    return fuller;  // only that says how a text is cut
  if (is_file && !path.ends_with(".model")) return path;
  for (const char* name : {vocabulary_file, "/tokenizer.json", "/vocab.json"}) {
    if (internal::path_exists(path + name)) return path + name;
  }
  require(
      !is_file && !internal::path_exists(path + "/tokenizer.model"),
      "'{}' holds a SentencePiece model, which cannot be read; use a byte-level BPE with a tokenizer.json",
      path);
  fail(
      "'{}' has neither a run's vocabulary.json, nor tokenizer.json, nor vocab.json and merges.txt; check "
      "the path",
      path);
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
  write_byte_pair_settings(vocabulary_, file);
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
  if (source_files.empty()) return internal::write_file(folder + vocabulary_file, serialised());
  nlohmann::json file = nlohmann::json::parse(serialised());
  file["source_files"] = source_files;
  internal::write_file(folder + vocabulary_file, file.dump() + "\n");
}

std::shared_ptr<const Tokenizer> load_tokenizer(const std::string& path) {
  return internal::load_tokenizer_with(path, {});
}

std::shared_ptr<const Tokenizer> internal::load_tokenizer_with(const std::string& path,
                                                               TextsByName source_files) {
  const std::string file = tokenizer_file_at(path);
  const std::string name = "/" + std::filesystem::path(file).filename().string();
  const bool is_own = name == vocabulary_file;
  Vocabulary vocabulary =
      is_own ? read_own_vocabulary(file, source_files) : read_hugging_face_vocabulary(file);
  if (!is_own) source_files.merge(read_tokenizer_source(file));
  try {
    const auto made = std::const_pointer_cast<Tokenizer>(tokenizer_of(std::move(vocabulary)));
    made->source_files = std::move(source_files);
    return made;
  } catch (const Error& error) {
    fail("'{}' is damaged: {}; restore it{} from a good copy", file, error.what(),
         name == "/vocab.json" ? " and merges.txt" : "");
  }
}

}  // namespace tacet
