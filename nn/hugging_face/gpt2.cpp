#include "engine/check.h"
#include "nn/hugging_face/family.h"

namespace tacet::internal::hugging_face {
namespace {

ModelConfig read_gpt2(const Settings& settings) {
  ModelConfig config{.vocabulary = settings.size("vocab_size", 50257),
                     .length = settings.size("n_positions", 1024),
                     .layers = settings.size("n_layer", 12),
                     .heads = settings.size("n_head", 12),
                     .width = settings.size("n_embd", 768),
                     .biases = true,
                     .attention_biases = true,
                     .tied = settings.flag("tie_word_embeddings", true),
                     .norm_epsilon = settings.positive("layer_norm_epsilon", 1e-5)};
  const std::size_t activation =
      settings.one_of("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu", "relu2"});
  config.gelu_tanh = activation < 3;
  if (activation == 4) config.mlp = nn::MlpKind::relu2;
  if (const Index inner = settings.size("n_inner", 4 * config.width); inner != 4 * config.width)
    config.mlp_width = inner;
  settings.one_of("scale_attn_weights", {true});
  settings.one_of("scale_attn_by_inverse_layer_idx", {false});
  settings.one_of("add_cross_attention", {false});
  return config;
}

std::vector<Piece> gpt2_pieces(const ModelConfig& config) {
  std::vector<Piece> pieces{{"wpe.weight", "positions"}};
  const auto add_norm = [&](const std::string& theirs, const std::string& ours) {
    pieces.push_back({theirs + ".weight", ours + ".gain"});
    pieces.push_back({theirs + ".bias", ours + ".bias"});
  };
  const auto add_linear = [&](const std::string& theirs, const std::string& ours) {
    pieces.push_back({theirs + ".weight", ours + ".weight", Piece::transposed});
    pieces.push_back({theirs + ".bias", ours + ".bias"});
  };
  add_norm("ln_f", "norm");
  for (Index layer = 0; layer < config.layers; ++layer) {
    const std::string theirs = fmt::format("h.{}.", layer);
    const std::string ours = fmt::format("blocks.{}.", layer);
    add_norm(theirs + "ln_1", ours + "norm1");
    add_norm(theirs + "ln_2", ours + "norm2");
    add_linear(theirs + "attn.c_attn", ours + "qkv");
    add_linear(theirs + "attn.c_proj", ours + "out");
    add_linear(theirs + "mlp.c_fc", ours + "up");
    add_linear(theirs + "mlp.c_proj", ours + "down");
  }
  return pieces;
}

ModelConfig widened_to_gpt2(ModelConfig config) {
  const auto lacks = [](bool is_needed, const std::string& what) {
    require(!is_needed, "of the models with LayerNorm, only GPT-2 can be written, and it has no {}", what);
  };
  config.length = config.table_rows();
  const std::vector<Variant> variants = config.variants();
  for (Index layer = 0; layer < config.layers; ++layer) {
    lacks(variants[layer].has("rope"), "rope");
    lacks(config.window_of(layer) > 0 && config.window_of(layer) < config.length, "window");
  }
  lacks(config.qk_norm, "QK-norm");
  lacks(config.mlp == nn::MlpKind::swiglu, "SwiGLU");
  lacks(config.heads * config.width_of_head() != config.width, "head width other than width / heads");
  config.positions = ModelConfig::Positions::table;
  config.kv_heads = 0;
  config.biases = true;
  config.attention_biases = true;
  config.out_bias = true;
  return config;
}

nlohmann::json write_gpt2(const ModelConfig& config) {
  const char* gelu = config.gelu_tanh ? "gelu_new" : "gelu";
  return {{"model_type", "gpt2"},
          {"architectures", {"GPT2LMHeadModel"}},
          {"n_positions", config.length},
          {"n_ctx", config.length},  // llama.cpp's converter reads this older name
          {"n_layer", config.layers},
          {"n_head", config.heads},
          {"n_embd", config.width},
          {"n_inner", config.width_of_mlp()},
          {"activation_function", config.mlp == nn::MlpKind::relu2 ? "relu2" : gelu},
          {"layer_norm_epsilon", config.norm_epsilon},
          {"attn_pdrop", config.dropout},
          {"embd_pdrop", config.dropout},
          {"resid_pdrop", config.dropout}};
}

}  // namespace

const Family gpt2{.body = "transformer.",
                  .read = read_gpt2,
                  .pieces = gpt2_pieces,
                  .embedding = "wte.weight",
                  .widened = widened_to_gpt2,
                  .write = write_gpt2};

}  // namespace tacet::internal::hugging_face
