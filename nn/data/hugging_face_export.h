// Internal: a tokenizer in the files that Hugging Face's libraries read.
#pragma once

#include <string>

#include "nn/data/tokenizer.h"

namespace tacet::internal {

/// Writes tokenizer.json and tokenizer_config.json into an existing folder. Throws, with the reason and
/// before it writes, if they cannot give the same ids.
void save_hugging_face_tokenizer(const Tokenizer& tokenizer, const std::string& folder);

}  // namespace tacet::internal
