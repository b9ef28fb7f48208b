// Internal: the files of settings that an export writes.
#pragma once

#include "nn/hugging_face/family.h"
#include "nn/runs/run.h"
#include "nn/tokenizers/hugging_face.h"

namespace tacet::internal::hugging_face {

/// config.json, the tokenizer's files, and whatever else came with them. A model that was imported gets its
/// source's settings back, but for those that have changed since. `wider` comes from `family.widened`.
TextsByName settings_files(const Family& family, const ModelConfig& wider, const Run& run);

}  // namespace tacet::internal::hugging_face
