// Internal: models as Hugging Face's transformers stores them, in both directions.
#pragma once

#include "nn/runs/run.h"

namespace tacet::internal {

/// Reads config.json, the weights and the tokenizer's files; the model is on the CPU, in f32. Throws, naming
/// the setting or the tensor, if the folder holds anything that our transformer would compute differently.
OpenedRun read_hugging_face(const std::string& folder);

/// Writes a folder that transformers loads, and returns its model_type. Throws, with the reason, if no family
/// can express the model. An earlier export is replaced only under `force`, and other files never are.
/// It stays whole until the new one has been written.
std::string write_hugging_face(const std::string& folder, const Run& run, bool force);

}  // namespace tacet::internal
