// Llama, Qwen2, Qwen3 and SmolLM3. Qwen2 has biases on q, k and v; Qwen3 has QK-norm; SmolLM3 has layers
// without rope. Those three may have a sliding window.
#include <algorithm>
#include <set>

#include "engine/check.h"
#include "nn/hugging_face/family.h"
#include "nn/train/words.h"

namespace tacet::internal::hugging_face {
namespace {

/// What transformers takes for a setting that a config.json leaves out.
struct LlamaType {
  std::string name;
  std::string architecture;
  Index vocabulary, length, layers, heads, width, mlp_width;
  double theta = 10000;
};

const std::vector<LlamaType>& llama_types() {
  static const std::vector<LlamaType> types{
      {"llama", "LlamaForCausalLM", 32000, 2048, 32, 32, 4096, 11008},
      {"qwen2", "Qwen2ForCausalLM", 151936, 32768, 32, 32, 4096, 22016},
      {"qwen3", "Qwen3ForCausalLM", 151936, 32768, 32, 32, 4096, 22016},
      {"smollm3", "SmolLM3ForCausalLM", 128256, 32768, 36, 16, 2048, 11008, 2e6}};
  return types;
}

RopeScaling read_llama3_scaling(const Settings& settings, const Settings& rope, Index length) {
  const auto needed = [&](const char* key) {
    rope.insist(rope.has(key), key, "the rope of Llama 3 needs a number there");
    return rope.positive(key, 0);
  };
  const char* original = "original_max_position_embeddings";
  return {.factor = needed("factor"),
          .low_frequency_factor = needed("low_freq_factor"),
          .high_frequency_factor = needed("high_freq_factor"),
          .original_length = settings.size(original, rope.size(original, length))};
}

/// Older configs have `rope_theta` and `rope_scaling` at the top, and newer ones have `rope_parameters`.
void read_rope(const Settings& settings, double usual_theta, ModelConfig& config) {
  settings.one_of("partial_rotary_factor", {1});
  settings.one_of("rope_interleaved", {false});
  const Settings older = settings.within("rope_scaling");
  const Settings rope = older.all().empty() ? settings.within("rope_parameters") : older;
  const bool is_scaled =
      rope.one_of(rope.has("rope_type") ? "rope_type" : "type", {"default", "llama3"}) == 1;
  rope.one_of("partial_rotary_factor", {1});
  for (const char* kind : {"full_attention", "sliding_attention"})
    rope.refuse(kind, "only one rope for all layers can be imported");
  config.rope_theta = rope.positive("rope_theta", settings.positive("rope_theta", usual_theta));
  if (is_scaled) config.rope_scaling = read_llama3_scaling(settings, rope, config.length);
}

/// For each of SmolLM3's layers. Despite its name, `no_rope_layers` has a 1 for those with rope.
std::vector<bool> read_nope_layers(const Settings& settings, Index layers) {
  std::vector<bool> is_nope;
  if (settings.has("no_rope_layers")) {
    for (const std::size_t choice : settings.each_one_of("no_rope_layers", layers, {0, 1, false, true}))
      is_nope.push_back(choice % 2 == 0);
  } else {
    const Index interval = settings.size("no_rope_layer_interval", 4);
    for (Index layer = 1; layer <= layers; ++layer) is_nope.push_back(layer % interval == 0);
  }
  return is_nope;
}

/// None, if no layer has a window. `usually_slides` is for a config without `layer_types`.
std::vector<Index> read_windows(const Settings& settings, Index usual_size,
                                const std::vector<bool>& usually_slides) {
  const Index layers = std::ssize(usually_slides);
  const bool slides = settings.flag("use_sliding_window", false) && !settings.is_null("sliding_window");
  const Index size = slides ? settings.size("sliding_window", usual_size) : 0;
  std::vector<std::size_t> kind_of_layer(usually_slides.begin(), usually_slides.end());
  if (settings.has("layer_types")) {
    std::vector<nlohmann::json> kinds{"full_attention"};
    if (size > 0) kinds.emplace_back("sliding_attention");
    kind_of_layer = settings.each_one_of("layer_types", layers, kinds);
  }
  std::vector<Index> windows(layers);
  for (Index layer = 0; layer < layers; ++layer) windows[layer] = kind_of_layer[layer] == 1 ? size : 0;
  return std::ranges::count(windows, 0) == layers ? std::vector<Index>() : windows;
}

void read_qwen_layers(const Settings& settings, ModelConfig& config) {
  std::vector<bool> is_late(config.layers);
  for (Index layer = settings.size("max_window_layers", 28, 0); layer < config.layers; ++layer)
    is_late[layer] = true;
  config.windows = read_windows(settings, 4096, is_late);
}

void read_smollm3_layers(const Settings& settings, ModelConfig& config) {
  const std::vector<bool> is_nope = read_nope_layers(settings, config.layers);
  std::vector<std::string> names(config.layers);
  for (Index layer = 0; layer < config.layers; ++layer) names[layer] = is_nope[layer] ? "sm_nope" : "sm";
  config.attention = shortest_pattern(listed(names, "/"));
  config.windows = read_windows(settings, 0, is_nope);
}

ModelConfig read_llama(const Settings& settings) {
  const std::vector<std::string> names = names_of(llama_types());
  const std::vector<nlohmann::json> choices(names.begin(), names.end());
  const LlamaType& usual = llama_types()[settings.one_of("model_type", choices)];
  const bool is_qwen2 = usual.name == "qwen2";
  const bool is_qwen3 = usual.name == "qwen3";
  const bool is_qwen = is_qwen2 || is_qwen3;
  const bool is_smollm3 = usual.name == "smollm3";
  ModelConfig config{.vocabulary = settings.size("vocab_size", usual.vocabulary),
                     .length = settings.size("max_position_embeddings", usual.length),
                     .layers = settings.size("num_hidden_layers", usual.layers),
                     .heads = settings.size("num_attention_heads", usual.heads),
                     .width = settings.size("hidden_size", usual.width),
                     .positions = ModelConfig::Positions::rope,
                     .biases = !is_qwen && settings.flag("mlp_bias", false),
                     .attention_biases = is_qwen2 || settings.flag("attention_bias", false),
                     .tied = settings.flag("tie_word_embeddings", is_smollm3),
                     .norm = Norm::rms,
                     .norm_epsilon = settings.positive("rms_norm_eps", 1e-6),
                     .mlp = nn::MlpKind::swiglu,
                     .mlp_width = settings.size("intermediate_size", usual.mlp_width),
                     .qk_norm = is_qwen3,
                     .out_bias = !is_qwen2};
  const char* key_heads = "num_key_value_heads";
  config.kv_heads = settings.size(key_heads, is_smollm3 && !settings.is_null(key_heads) ? 4 : config.heads);
  config.head_width = settings.size("head_dim", is_qwen3 ? 128 : config.width / config.heads);
  settings.one_of("hidden_act", {"silu", "swish"});
  read_rope(settings, usual.theta, config);
  if (is_qwen) {
    read_qwen_layers(settings, config);
  } else if (is_smollm3) {
    read_smollm3_layers(settings, config);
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

/// Of the layers that have rope.
std::set<double> thetas_of(const ModelConfig& config) {
  std::set<double> thetas;
  for (const Variant& variant : config.variants()) {
    if (variant.has("rope")) thetas.insert(variant.number("theta"));
  }
  return thetas;
}

bool has_layer_without_rope(const ModelConfig& config) {
  return std::ranges::any_of(config.variants(), [](const Variant& variant) { return !variant.has("rope"); });
}

/// Under `qwen2`, transformers splits text in Qwen's way whatever the tokenizer's files say. So only a model
/// that was imported as one is written as one.
std::string llama_type_of(const ModelConfig& config) {
  if (config.qk_norm) return "qwen3";
  if (has_layer_without_rope(config)) return "smollm3";
  return config.attention_biases && !config.out_bias ? "qwen2" : "llama";
}

ModelConfig widened_to_llama(ModelConfig config) {
  const auto needs = [](bool holds, const std::string& what) {
    require(holds,
            "of the models with RMSNorm, only Llama, Qwen and SmolLM3 can be written, and they need {}",
            what);
  };
  needs(thetas_of(config).size() <= 1, "one theta for all layers");
  needs(!config.has_position_table(), "rope with no position table");
  needs(config.mlp == nn::MlpKind::swiglu, "swiglu, not " + word_for(config.mlp));
  needs(window_sizes(config).size() <= 1, "one size for all windows");

  const std::string type = llama_type_of(config);
  if (type == "llama") {
    const char* as_llama = "without QK-norm it would be a Llama";
    require(window_sizes(config).empty(), "{}, which has no window", as_llama);
    require(config.width % config.heads == 0, "{}, whose width must divide into the heads", as_llama);
  } else if (type == "qwen3") {
    const char* as_qwen3 = "with QK-norm it would be a Qwen3";
    require(!config.biases, "{}, whose MLP has no biases", as_qwen3);
    require(!has_layer_without_rope(config), "{}, which has rope in every layer", as_qwen3);
  }
  if (type != "qwen2") config.out_bias = true;
  return config;
}

/// In the older keys and the newer, so that every version of transformers reads it.
void write_rope(const ModelConfig& config, nlohmann::json& file) {
  const std::set<double> thetas = thetas_of(config);
  const RopeScaling& scaling = config.rope_scaling;
  file["rope_theta"] = thetas.empty() ? config.rope_theta : *thetas.begin();
  file["rope_scaling"] = nullptr;
  file["rope_parameters"] = {{"rope_type", "default"}, {"rope_theta", file["rope_theta"]}};
  if (scaling.factor == 1) return;
  file["rope_scaling"] = {{"rope_type", "llama3"},
                          {"factor", scaling.factor},
                          {"low_freq_factor", scaling.low_frequency_factor},
                          {"high_freq_factor", scaling.high_frequency_factor},
                          {"original_max_position_embeddings", scaling.original_length}};
  file["rope_parameters"].update(file["rope_scaling"]);
}

nlohmann::json write_llama(const ModelConfig& config) {
  const std::string type = llama_type_of(config);
  nlohmann::json file{{"model_type", type},
                      {"architectures", {find_entry(llama_types(), type)->architecture}},
                      {"max_position_embeddings", config.length},
                      {"num_hidden_layers", config.layers},
                      {"num_attention_heads", config.heads},
                      {"num_key_value_heads", config.key_heads()},
                      {"head_dim", config.width_of_head()},
                      {"hidden_size", config.width},
                      {"intermediate_size", config.width_of_mlp()},
                      {"hidden_act", "silu"},
                      {"rms_norm_eps", config.norm_epsilon},
                      {"attention_dropout", config.dropout}};
  write_rope(config, file);
  if (type != "qwen2") file["attention_bias"] = config.attention_biases;
  if (!type.starts_with("qwen")) file["mlp_bias"] = config.biases;
  if (type == "smollm3") {
    for (const Variant& variant : config.variants())
      file["no_rope_layers"].push_back(variant.has("rope") ? 1 : 0);
  }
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
