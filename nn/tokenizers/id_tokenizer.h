// Internal: the tokenizer of token files whose own is unknown. Its text is the ids, written as numbers.
#pragma once

#include "nn/tokenizers/tokenizer.h"

namespace tacet::internal {

std::shared_ptr<const Tokenizer> id_tokenizer(std::size_t size);

}  // namespace tacet::internal
