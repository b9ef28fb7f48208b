// GPT-2 as Hugging Face stores it.
#pragma once

#include "nn/data/tokenizer.h"
#include "nn/models/transformer.h"

namespace tacet {

struct Gpt2 {
  std::unique_ptr<Transformer> model;  // on the CPU, in f32
  std::shared_ptr<const Tokenizer> tokenizer;
};

/// Reads config.json, model.safetensors and the tokenizer's files. Throws, naming the setting or the tensor,
/// if the folder holds anything that our transformer would compute differently.
Gpt2 read_gpt2(const std::string& folder);

}  // namespace tacet
