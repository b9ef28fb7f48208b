// Writing a tokenizer in the files that Hugging Face's libraries read.
#include <set>

#include "engine/check.h"
#include "engine/io/json.h"
#include "nn/tokenizers/hugging_face.h"

namespace tacet::internal {
namespace {

nlohmann::json ids_by_token(const std::vector<std::string>& tokens) {
  nlohmann::json ids = nlohmann::json::object();
  for (std::size_t id = 0; id < tokens.size(); ++id) ids[tokens[id]] = id;
  return ids;
}

nlohmann::json byte_pair_model(const std::vector<std::string>& tokens,
                               const std::vector<std::string>& merges) {
  return {{"type", "BPE"}, {"vocab", ids_by_token(tokens)}, {"merges", merges}};
}

/// Byte pairs with no merges. The unknown token has no id, so a strange character is an error there as here.
nlohmann::json character_pipeline(const std::vector<std::string>& characters) {
  nlohmann::json file{{"model", byte_pair_model(characters, {})}, {"decoder", {{"type", "Fuse"}}}};
  file["model"]["unk_token"] = unknown_word;
  return file;
}

/// A word that is listed twice has its later id. The earlier gets a space in front, so that no text matches
/// it.
nlohmann::json word_pipeline(std::vector<std::string> words) {
  std::set<std::string> taken;
  for (auto word = words.rbegin(); word != words.rend(); ++word) {
    while (!taken.insert(*word).second) word->insert(0, " ");
  }
  return {{"normalizer", heading_remover()},
          {"pre_tokenizer", {{"type", "WhitespaceSplit"}}},
          {"model", {{"type", "WordLevel"}, {"vocab", ids_by_token(words)}, {"unk_token", unknown_word}}},
          {"decoder", {{"type", "Replace"}, {"pattern", {{"Regex", R"(\A *)"}}}, {"content", " "}}}};
}

nlohmann::json byte_level_step(const Chunking& chunking) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", chunking.prefix_space},
          {"trim_offsets", true},
          {"use_regex", chunking.gpt2_split}};
}

nlohmann::json pre_tokenizer_steps(const Chunking& chunking) {
  if (chunking.splits.empty()) return byte_level_step(chunking);
  nlohmann::json steps;
  for (const Split& split : chunking.splits) {
    steps.push_back({{"type", "Split"},
                     {"pattern", {{"Regex", split.regex}}},
                     {"behavior", split.behavior},
                     {"invert", split.invert}});
  }
  steps.push_back(byte_level_step(chunking));
  return {{"type", "Sequence"}, {"pretokenizers", steps}};
}

nlohmann::json template_that_begins_with(const std::string& token, std::int32_t id) {
  const auto part = [](const char* kind, const std::string& name, int type) {
    return nlohmann::json{{kind, {{"id", name}, {"type_id", type}}}};
  };
  nlohmann::json processor{{"type", "TemplateProcessing"}};
  processor["single"] = {part("SpecialToken", token, 0), part("Sequence", "A", 0)};
  processor["pair"] = {part("SpecialToken", token, 0), part("Sequence", "A", 0),
                       part("SpecialToken", token, 1), part("Sequence", "B", 1)};
  processor["special_tokens"][token] = {{"id", token}, {"ids", {id}}, {"tokens", {token}}};
  return processor;
}

/// The added tokens stand in the model's list too, which is what fixes their ids.
nlohmann::json byte_pair_pipeline(const Vocabulary& vocabulary) {
  nlohmann::json file{{"pre_tokenizer", pre_tokenizer_steps(vocabulary.chunking)},
                      {"model", byte_pair_model(vocabulary.tokens, vocabulary.merges)},
                      {"decoder", byte_level_step({})}};
  file["model"]["ignore_merges"] = vocabulary.whole_chunks;
  if (vocabulary.nfc) file["normalizer"] = {{"type", "NFC"}};
  const nlohmann::json& ids = file["model"]["vocab"];
  for (const AddedToken& token : added_tokens_of(vocabulary)) {
    file["added_tokens"].push_back({{"id", ids.at(token.content)},
                                    {"content", token.content},
                                    {"single_word", false},
                                    {"lstrip", token.lstrip},
                                    {"rstrip", token.rstrip},
                                    {"normalized", token.normalized},
                                    {"special", !token.normalized}});
  }
  if (const std::string& token = vocabulary.begin_token; !token.empty())
    file["post_processor"] = template_that_begins_with(token, ids.at(token));
  return file;
}

nlohmann::json pipeline_of(const Vocabulary& vocabulary) {
  if (vocabulary.kind == "char") return character_pipeline(vocabulary.tokens);
  if (vocabulary.kind == "word") return word_pipeline(vocabulary.tokens);
  if (vocabulary.kind == "bpe") return byte_pair_pipeline(vocabulary);
  return byte_pair_pipeline({.kind = "bpe", .tokens = byte_tokens(), .chunking = {.gpt2_split = false}});
}

/// Only added tokens are named, since transformers makes one of any token that is.
nlohmann::json transformers_settings(const Vocabulary& vocabulary) {
  nlohmann::json config{{"model_input_names", {"input_ids", "attention_mask"}},
                        {"add_prefix_space", vocabulary.chunking.prefix_space},
                        {"clean_up_tokenization_spaces", false}};
  if (vocabulary.kind != "bpe") return config;
  if (!vocabulary.begin_token.empty()) config["bos_token"] = vocabulary.begin_token;
  const std::string_view end = vocabulary.end_token.empty() ? end_of_text : vocabulary.end_token;
  for (const AddedToken& token : added_tokens_of(vocabulary)) {
    if (token.content == end) config["eos_token"] = token.content;
  }
  return config;
}

/// Empty if the tokenizer came with no such file.
nlohmann::json source_object(const Tokenizer& tokenizer, const std::string& name) {
  const auto found = tokenizer.source_files.find(name);
  return parse_json_object(found != tokenizer.source_files.end() ? found->second : "{}", name);
}

/// Transformers' classes for particular models would put their own steps in place of the file's, so the
/// general class is named. GPT-2's class also supplies special tokens, which must then be said.
nlohmann::json tokenizer_settings(const Tokenizer& tokenizer, const Vocabulary& vocabulary) {
  nlohmann::json config = transformers_settings(vocabulary);
  nlohmann::json source = source_object(tokenizer, "tokenizer_config.json");
  const std::string source_class = text_of(source["tokenizer_class"]);
  const bool is_gpt2 = source_class.empty() ? source_object(tokenizer, "config.json")["model_type"] == "gpt2"
                                            : source_class.starts_with("GPT2Tokenizer");
  for (const AddedToken& token : added_tokens_of(vocabulary)) {
    if (!is_gpt2 || token.content != end_of_text) continue;
    config.emplace("bos_token", token.content);
    config.emplace("unk_token", token.content);
  }
  config.update(source);
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  config.erase("auto_map");  // it names code that does not come along
  return config;
}

/// For a tokenizer that came with no tokenizer.json. Its settings may still say which tokens are special.
nlohmann::json tokenizer_json(const Vocabulary& vocabulary, const nlohmann::json& config) {
  nlohmann::json file{{"version", "1.0"},
                      {"truncation", nullptr},
                      {"padding", nullptr},
                      {"normalizer", nullptr},
                      {"pre_tokenizer", nullptr},
                      {"post_processor", nullptr},
                      {"added_tokens", nlohmann::json::array()}};
  file.update(pipeline_of(vocabulary));
  for (nlohmann::json& token : file["added_tokens"]) {
    const nlohmann::json::json_pointer flag(
        fmt::format("/added_tokens_decoder/{}/special", token["id"].dump()));
    if (config.contains(flag)) token["special"] = config[flag];
  }
  return file;
}

}  // namespace

nlohmann::json heading_remover() {
  const std::string heading = fmt::format(R"(^{0}*={0}+\S.*{0}={0}*$)", R"([^\S\n])");
  return {{"type", "Replace"}, {"pattern", {{"Regex", heading}}}, {"content", ""}};
}

TextsByName hugging_face_tokenizer_files(const Tokenizer& tokenizer) {
  const std::string kind = tokenizer.kind();
  const auto* known = dynamic_cast<const ListedTokenizer*>(&tokenizer);
  require(
      known != nullptr && kind != "ids",
      "Hugging Face's files cannot describe the tokenizer '{}'; train with char, byte, word or byte pairs",
      kind);
  TextsByName files = tokenizer.source_files;
  std::erase_if(files, [](const auto& file) { return !is_tokenizer_source(file.first); });
  const nlohmann::json config = tokenizer_settings(tokenizer, known->vocabulary());
  files["tokenizer_config.json"] = config.dump(2) + "\n";
  if (!files.contains("tokenizer.json"))
    files["tokenizer.json"] = tokenizer_json(known->vocabulary(), config).dump(2) + "\n";
  return files;
}

}  // namespace tacet::internal
