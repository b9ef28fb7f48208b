// Small files in other people's formats, made up for tests.
#pragma once

#include <map>
#include <string>

#include "engine/tensor.h"

namespace tacet::testing {

/// A safetensors file with any header at all.
std::string safetensors_bytes(const std::string& header, const std::string& data);

/// ASCII and wider text as UTF-16, with its mark.
std::string utf16_bytes(std::u16string_view text, bool big_endian);

/// A byte-pair vocabulary in which byte b has id b. The merged tokens follow, from 256: "he", " t", " the",
/// "ll", "llll", "'s", two spaces, and then <|endoftext|>.
std::string sample_vocab_json();
std::string sample_merges();
constexpr Index sample_vocabulary = 264;

/// A GPT-2 of one layer, two heads, width 8 and length 16, under Hugging Face's names.
std::string sample_gpt2_config();
std::map<std::string, Tensor> sample_gpt2_tensors();

}  // namespace tacet::testing
