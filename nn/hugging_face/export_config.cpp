// The files of settings that an export writes.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/io/json.h"
#include "nn/hugging_face/folder.h"

namespace tacet::internal::hugging_face {
namespace {

using Json = nlohmann::json;

/// All that decides what the model computes.
Json model_settings(const Family& family, const ModelConfig& wider) {
  Json file = family.write(wider);
  file["vocab_size"] = wider.vocabulary;
  file["tie_word_embeddings"] = wider.tied;
  return file;
}

Json token_settings(const Tokenizer& tokenizer) {
  const std::optional<std::int32_t> begin = tokenizer.begin_of_text();
  const std::optional<std::int32_t> end = tokenizer.end_of_text();
  Json file{{"pad_token_id", nullptr}};  // SmolLM3's default is an id of its own vocabulary
  file["eos_token_id"] = end ? Json(*end) : nullptr;
  file["bos_token_id"] = begin ? Json(*begin) : file["eos_token_id"];
  return file;
}

/// A run that only borrows an imported tokenizer names it by its path, and not by its kind.
bool descends_from_import(const Run& run) {
  return run.tokenizer->source_files.contains("config.json") && run.recipe.tokenizer == run.tokenizer->kind();
}

/// `file`, in which whatever differs between `then` and `now` is as in `now`.
Json with_changes(Json file, const Json& then, const Json& now) {
  for (const auto& setting : then.items()) {
    if (!now.contains(setting.key())) file.erase(setting.key());
  }
  for (const auto& setting : now.items()) {
    const std::string& key = setting.key();
    if (!then.contains(key) || then[key] != setting.value()) file[key] = setting.value();
  }
  return file;
}

Json changed_source(const Family& family, ModelConfig wider, const Tokenizer& tokenizer) {
  const Settings source("the imported config.json", tokenizer.source_files.at("config.json"));
  const ModelConfig imported = family.widened(family.read(source));
  // Training on shorter windows takes nothing from a model that has no position table.
  if (!wider.has_position_table()) wider.length = std::max(wider.length, imported.length);
  const Json then = model_settings(family, imported);
  const Json now = model_settings(family, wider);
  Json file = with_changes(source.all(), then, now);

  if (now["model_type"] != then["model_type"]) {  // each type has defaults of its own
    file.update(now);
    const Json tokens = token_settings(tokenizer);
    file.insert(tokens.begin(), tokens.end());
  }
  // The source may spell its rope in several keys, and leave the original length to its context.
  if (now.contains("rope_parameters") &&
      (now["rope_parameters"] != then["rope_parameters"] || wider.length != imported.length)) {
    for (const char* key : {"rope_theta", "rope_scaling", "rope_parameters"}) file[key] = now[key];
  }
  if (now.contains("n_ctx")) file["n_ctx"] = now["n_ctx"];
  file.emplace("model_type", now["model_type"]);
  if (file["model_type"] == now["model_type"]) file["architectures"] = now["architectures"];
  if (file.contains("torch_dtype")) file["torch_dtype"] = "float32";
  file.erase("auto_map");  // it names code that does not come along
  file.erase("tacet");
  return file;
}

/// A tokenizer must not offer more tokens than the position table has rows.
void limit_tokenizer(std::string& config, Index length) {
  Json file = parse_json_object(config, "tokenizer_config.json");
  const Json most = file.value("model_max_length", Json());
  if (!most.is_number() || most <= length || most > 1e18) return;  // their way to say "no limit" is 10^30
  file["model_max_length"] = length;
  config = file.dump(2) + "\n";
}

}  // namespace

TextsByName settings_files(const Family& family, const ModelConfig& wider, const Run& run) {
  const Tokenizer& tokenizer = *run.tokenizer;
  TextsByName files = hugging_face_tokenizer_files(tokenizer);
  if (wider.has_position_table()) limit_tokenizer(files.at("tokenizer_config.json"), wider.length);
  Json config;
  if (descends_from_import(run)) {
    config = changed_source(family, wider, tokenizer);
    const auto generation = tokenizer.source_files.find("generation_config.json");
    if (generation != tokenizer.source_files.end()) files.insert(*generation);
  } else {
    config = model_settings(family, wider);
    config.update(token_settings(tokenizer));
  }
  config["dtype"] = "float32";
  files["config.json"] = config.dump(2) + "\n";
  return files;
}

}  // namespace tacet::internal::hugging_face
