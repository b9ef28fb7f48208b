// Internal: Hugging Face's tokenizer files. They can describe many kinds of tokenizer, so each setting that
// changes ids is either honoured or refused by name.
#pragma once

#include "nn/hugging_face/settings.h"
#include "nn/tokenizers/vocabulary.h"

namespace tacet::internal {

using TextsByName = std::map<std::string, std::string>;

/// From Hugging Face's tokenizer.json, or vocab.json and merges.txt, and the files of settings beside them. A
/// file of any other name is read as a tokenizer.json, alone. Throws, naming the setting, for whatever would
/// make its ids differ from ours.
Vocabulary read_hugging_face_vocabulary(const std::string& path);

/// All that tokenizer.json says but for its lists: the kind, and the steps before and after the model.
Vocabulary read_pipeline(const Settings& file);

/// tokenizer.json, tokenizer_config.json, and any other files that the tokenizer came with. Throws, with the
/// reason, if they cannot give the same ids.
TextsByName hugging_face_tokenizer_files(const Tokenizer& tokenizer);

/// The normalizer that drops heading lines, as "word" does.
nlohmann::json heading_remover();

/// What a tokenizer keeps as its `source_files`: those that describe the tokenizer in the file `path`, chat
/// templates included.
TextsByName read_tokenizer_source(const std::string& path);
/// Whether that function could return a file of this name.
bool is_tokenizer_source(const std::string& name);

/// Those that describe the model in this folder.
TextsByName read_model_source(const std::string& folder);

/// `load_tokenizer`, keeping these files too.
std::shared_ptr<const Tokenizer> load_tokenizer_with(const std::string& path, TextsByName source_files);

/// The path of the file `name` in the folder of `path`. Empty if `path` stands alone.
std::string file_beside(const std::string& path, const char* name);

/// Empty unless it is a string.
inline std::string text_of(const nlohmann::json& value) {
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace tacet::internal
