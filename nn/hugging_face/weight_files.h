// Internal: the tensors of a Hugging Face folder, from one safetensors file or from shards.
#pragma once

#include <map>
#include <string>

#include "engine/tensor.h"

namespace tacet::internal::hugging_face {

/// Under the names that they have within the model's body, and without the buffers that hold no weights.
std::map<std::string, Tensor> read_weight_files(const std::string& folder);

}  // namespace tacet::internal::hugging_face
