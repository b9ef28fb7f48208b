// Internal: models as Hugging Face's transformers stores them, in both directions.
#pragma once

#include "nn/hugging_face/family.h"
#include "nn/runs/run.h"
#include "nn/tokenizers/hugging_face.h"

namespace tacet::internal {

/// Reads config.json, the weights and the tokenizer's files; the model is on the CPU, in f32. Throws, naming
/// the setting or the tensor, if the folder holds anything that our transformer would compute differently.
OpenedRun read_hugging_face(const std::string& folder);

/// Writes a folder that transformers loads, and returns its model_type. Throws, with the reason, if no family
/// can express the model. An earlier export is replaced only under `force`, and other files never are.
/// It stays whole until the new one has been written.
std::string write_hugging_face(const std::string& folder, const Run& run, bool force);

namespace hugging_face {

/// The tensors of one safetensors file, or of shards. They have the names that they have within the model's
/// body, and the buffers that hold no weights are left out.
std::map<std::string, Tensor> read_weight_files(const std::string& folder);

/// config.json, the tokenizer's files, and whatever else came with them. A model that was imported gets its
/// source's settings back, but for those that have changed since. `wider` comes from `family.widened`.
TextsByName settings_files(const Family& family, const ModelConfig& wider, const Run& run);

}  // namespace hugging_face
}  // namespace tacet::internal
