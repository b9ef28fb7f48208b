#include "tests/support/samples.h"

#include <fmt/core.h>

#include <cmath>

namespace tacet::testing {

std::string safetensors_bytes(const std::string& header, const std::string& data) {
  std::string bytes;
  for (int shift = 0; shift < 64; shift += 8) bytes.push_back(static_cast<char>(header.size() >> shift));
  return bytes + header + data;
}

std::string utf16_bytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : u"\uFEFF" + std::u16string(text)) {
    bytes.push_back(static_cast<char>(big_endian ? unit >> 8 : unit));
    bytes.push_back(static_cast<char>(big_endian ? unit : unit >> 8));
  }
  return bytes;
}

std::string sample_vocab_json() {
  std::string text = "{";
  for (int byte = 0; byte < 256; ++byte) {
    const int spelling = byte <= 32                   ? 256 + byte
                         : byte >= 127 && byte <= 160 ? 162 + byte
                         : byte == 173                ? 323
                                                      : byte;
    text += fmt::format(R"("\u{:04x}":{},)", spelling, byte);
  }
  return text + R"("he":256,"Ġt":257,"Ġthe":258,"ll":259,"llll":260,"'s":261,"ĠĠ":262,"<|endoftext|>":263})";
}

std::string sample_merges() { return "#version: 0.2\nh e\nĠ t\nĠt he\nl l\nll ll\n' s\nĠ Ġ\n"; }

std::string sample_gpt2_config() {
  return R"({"model_type":"gpt2","vocab_size":264,"n_positions":16,"n_layer":1,"n_head":2,"n_embd":8})";
}

std::map<std::string, Tensor> sample_gpt2_tensors() {
  const std::map<std::string, Shape> shapes{{"wte.weight", {sample_vocabulary, 8}},
                                            {"wpe.weight", {16, 8}},
                                            {"ln_f.weight", {8}},
                                            {"ln_f.bias", {8}},
                                            {"h.0.ln_1.weight", {8}},
                                            {"h.0.ln_1.bias", {8}},
                                            {"h.0.ln_2.weight", {8}},
                                            {"h.0.ln_2.bias", {8}},
                                            {"h.0.attn.c_attn.weight", {8, 24}},
                                            {"h.0.attn.c_attn.bias", {24}},
                                            {"h.0.attn.c_proj.weight", {8, 8}},
                                            {"h.0.attn.c_proj.bias", {8}},
                                            {"h.0.mlp.c_fc.weight", {8, 32}},
                                            {"h.0.mlp.c_fc.bias", {32}},
                                            {"h.0.mlp.c_proj.weight", {32, 8}},
                                            {"h.0.mlp.c_proj.bias", {8}}};
  // A formula rather than our generator, so that the same weights are easy to give to `transformers`.
  std::map<std::string, Tensor> tensors;
  double count = 0;
  for (const auto& [name, shape] : shapes) {
    std::vector<float> values(shape.count());
    for (float& value : values) {
      ++count;
      value = static_cast<float>(std::sin(count * count));
    }
    tensors[name] = Tensor::from(values, shape);
  }
  return tensors;
}

}  // namespace tacet::testing
