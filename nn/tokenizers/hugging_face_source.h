// Internal: the files of a Hugging Face folder that a tokenizer keeps as its `source_files`.
#pragma once

#include <map>
#include <string>

#include "nn/tokenizers/tokenizer.h"

namespace tacet::internal {

using TextsByName = std::map<std::string, std::string>;

/// Those that describe the tokenizer in the file `path`, chat templates included.
TextsByName read_tokenizer_source(const std::string& path);
/// Whether that function could return a file of this name.
bool is_tokenizer_source(const std::string& name);

/// Those that describe the model in this folder.
TextsByName read_model_source(const std::string& folder);

/// `load_tokenizer`, keeping these files too.
std::shared_ptr<const Tokenizer> load_tokenizer_with(const std::string& path, TextsByName source_files);

}  // namespace tacet::internal
