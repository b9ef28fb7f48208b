// Llama, Qwen2 and Qwen3. Qwen2 has biases on q, k and v; Qwen3 has QK-norm; both may have a sliding window.
#include <algorithm>
#include <set>

#include "engine/check.h"
#include "nn/hugging_face/family.h"
#include "nn/hugging_face/settings.h"
#include "nn/train/words.h"

namespace tacet::internal::hugging_face {
namespace {

/// Older configs have `rope_theta` and `rope_scaling` at the top, and newer ones have `rope_parameters`.
double read_theta(const Settings& settings) {
  const double theta = settings.positive("rope_theta", 10000);
  settings.one_of("partial_rotary_factor", {1});
  settings.one_of("rope_interleaved", {false});
  const Settings rope = settings.within(settings.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  rope.one_of("rope_type", {"default"});
  rope.one_of("type", {"default"});
  rope.one_of("partial_rotary_factor", {1});
  for (const char* kind : {"full_attention", "sliding_attention"})
    rope.refuse(kind, "only one rope for all layers can be imported");
  return rope.positive("rope_theta", theta);
}

/// None, if no layer has a window.
std::vector<Index> read_qwen_windows(const Settings& settings, Index layers) {
  const bool slides = settings.flag("use_sliding_window", false) && !settings.is_null("sliding_window");
  const Index size = slides ? settings.size("sliding_window", 4096) : 0;
  std::vector<Index> windows(layers);
  if (settings.has("layer_types")) {
    std::vector<nlohmann::json> kinds{"full_attention"};
    if (slides) kinds.emplace_back("sliding_attention");
    const std::vector<std::size_t> chosen = settings.each_one_of("layer_types", layers, kinds);
    for (Index layer = 0; layer < layers; ++layer) windows[layer] = chosen[layer] == 1 ? size : 0;
  } else {
    for (Index layer = settings.size("max_window_layers", 28, 0); layer < layers; ++layer)
      windows[layer] = size;
  }
  return std::ranges::count(windows, 0) == layers ? std::vector<Index>() : windows;
}

ModelConfig read_llama(const Settings& settings) {
  const std::size_t type = settings.one_of("model_type", {"llama", "qwen2", "qwen3"});
  const bool is_qwen = type > 0;
  const bool is_qwen2 = type == 1;
  const bool is_qwen3 = type == 2;
  ModelConfig config{.vocabulary = settings.size("vocab_size", is_qwen ? 151936 : 32000),
                     .length = settings.size("max_position_embeddings", is_qwen ? 32768 : 2048),
                     .layers = settings.size("num_hidden_layers", 32),
                     .heads = settings.size("num_attention_heads", 32),
                     .width = settings.size("hidden_size", 4096),
                     .positions = ModelConfig::Positions::rope,
                     .biases = !is_qwen && settings.flag("mlp_bias", false),
                     .attention_biases = is_qwen2 || settings.flag("attention_bias", false),
                     .tied = settings.flag("tie_word_embeddings", false),
                     .norm = Norm::rms,
                     .norm_epsilon = settings.positive("rms_norm_eps", 1e-6),
                     .mlp = nn::MlpKind::swiglu,
                     .mlp_width = settings.size("intermediate_size", is_qwen ? 22016 : 11008),
                     .qk_norm = is_qwen3,
                     .rope_theta = read_theta(settings),
                     .out_bias = !is_qwen2};
  config.kv_heads = settings.size("num_key_value_heads", config.heads);
  config.head_width = settings.size("head_dim", is_qwen3 ? 128 : config.width / config.heads);
  settings.one_of("hidden_act", {"silu", "swish"});
  if (is_qwen) {
    config.windows = read_qwen_windows(settings, config.layers);
  } else {
    settings.refuse("sliding_window", "a llama has none, so it is unclear whether this model wants one");
  }
  return config;
}

std::vector<Piece> llama_pieces(const ModelConfig& config) {
  const Index queries = config.heads * config.width_of_head();
  const Index keys = config.key_heads() * config.width_of_head();
  const Index units = config.width_of_mlp();
  std::vector<Piece> pieces{{"norm.weight", "norm.gain"}};
  for (Index layer = 0; layer < config.layers; ++layer) {
    const auto add = [&](Piece piece, const char* their_ending, const char* our_ending) {
      piece.theirs = fmt::format("layers.{}.{}.{}", layer, piece.theirs, their_ending);
      piece.ours = fmt::format("blocks.{}.{}.{}", layer, piece.ours, our_ending);
      pieces.push_back(piece);
    };
    const auto add_norm = [&](const Piece& piece) { add(piece, "weight", "gain"); };
    const auto add_linear = [&](const Piece& piece, bool has_bias) {
      add(piece, "weight", "weight");
      if (has_bias) add(piece, "bias", "bias");
    };
    add_norm({"input_layernorm", "norm1"});
    add_linear({"self_attn.q_proj", "qkv", Piece::halves, 0, queries}, config.attention_biases);
    add_linear({"self_attn.k_proj", "qkv", Piece::halves, queries, keys}, config.attention_biases);
    add_linear({"self_attn.v_proj", "qkv", Piece::same, queries + keys, keys}, config.attention_biases);
    if (config.qk_norm) {
      add_norm({"self_attn.q_norm", "q_norm", Piece::halves});
      add_norm({"self_attn.k_norm", "k_norm", Piece::halves});
    }
    add_linear({"self_attn.o_proj", "out"}, config.attention_biases && config.out_bias);
    add_norm({"post_attention_layernorm", "norm2"});
    add_linear({"mlp.gate_proj", "up", Piece::same, 0, units}, config.biases);
    add_linear({"mlp.up_proj", "up", Piece::same, units, units}, config.biases);
    add_linear({"mlp.down_proj", "down"}, config.biases);
  }
  return pieces;
}

/// Without the 0 of the layers that have none.
std::set<Index> window_sizes(const ModelConfig& config) {
  std::set<Index> sizes;
  for (Index layer = 0; layer < config.layers; ++layer) sizes.insert(config.window_of(layer));
  sizes.erase(0);
  return sizes;
}

/// Under `qwen2`, transformers splits text in Qwen's way whatever the tokenizer's files say. So only a model
/// that was imported as one is written as one.
std::string llama_type_of(const ModelConfig& config) {
  if (config.qk_norm) return "qwen3";
  return config.attention_biases && !config.out_bias ? "qwen2" : "llama";
}

ModelConfig widened_to_llama(ModelConfig config) {
  const auto needs = [](bool holds, const std::string& what) {
    require(holds, "of the models with RMSNorm, only Llama and Qwen can be written, and they need {}", what);
  };
  const std::vector<Variant> variants = config.variants();
  for (const Variant& variant : variants) {
    needs(variant.has("rope"), "rope in every layer");
    needs(variant.number("theta") == variants[0].number("theta"), "one theta for all layers");
  }
  needs(!config.has_position_table(), "rope with no position table");
  needs(config.mlp == nn::MlpKind::swiglu, "swiglu, not " + word_for(config.mlp));
  needs(window_sizes(config).size() <= 1, "one size for all windows");

  if (llama_type_of(config) == "llama") {
    needs(window_sizes(config).empty(), "QK-norm, to have a window");
    needs(config.width % config.heads == 0, "QK-norm, to have a width that does not divide into the heads");
  } else {
    needs(!config.biases, "an MLP without biases, to have QK-norm");
  }
  if (config.qk_norm) config.out_bias = true;
  return config;
}

nlohmann::json write_llama(const ModelConfig& config) {
  const std::string type = llama_type_of(config);
  const std::map<std::string, std::string> classes{
      {"llama", "Llama"}, {"qwen2", "Qwen2"}, {"qwen3", "Qwen3"}};
  const double theta = config.variants()[0].number("theta");
  nlohmann::json file{{"model_type", type},
                      {"architectures", {classes.at(type) + "ForCausalLM"}},
                      {"max_position_embeddings", config.length},
                      {"num_hidden_layers", config.layers},
                      {"num_attention_heads", config.heads},
                      {"num_key_value_heads", config.key_heads()},
                      {"head_dim", config.width_of_head()},
                      {"hidden_size", config.width},
                      {"intermediate_size", config.width_of_mlp()},
                      {"hidden_act", "silu"},
                      {"rms_norm_eps", config.norm_epsilon},
                      {"attention_dropout", config.dropout},
                      {"rope_theta", theta},
                      {"rope_parameters", {{"rope_type", "default"}, {"rope_theta", theta}}}};
  if (type != "qwen2") file["attention_bias"] = config.attention_biases;
  if (type == "llama") file["mlp_bias"] = config.biases;
  for (const Index size : window_sizes(config)) {
    file["use_sliding_window"] = true;
    file["sliding_window"] = size;
    for (Index layer = 0; layer < config.layers; ++layer)
      file["layer_types"].push_back(config.window_of(layer) > 0 ? "sliding_attention" : "full_attention");
  }
  return file;
}

}  // namespace

const Family llama{.body = "model.",
                   .read = read_llama,
                   .pieces = llama_pieces,
                   .embedding = "embed_tokens.weight",
                   .widened = widened_to_llama,
                   .write = write_llama};

}  // namespace tacet::internal::hugging_face
