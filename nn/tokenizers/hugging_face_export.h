// Internal: a tokenizer in the files that Hugging Face's libraries read.
#pragma once

#include "nn/tokenizers/hugging_face_source.h"

namespace tacet::internal {

/// tokenizer.json, tokenizer_config.json, and any other files that the tokenizer came with. Throws, with the
/// reason, if they cannot give the same ids.
TextsByName hugging_face_tokenizer_files(const Tokenizer& tokenizer);

}  // namespace tacet::internal
