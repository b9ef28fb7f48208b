#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/safetensors.h"
#include "nn/hugging_face/folder.h"
#include "nn/runs/run_folder.h"
#include "ops/attention/core/call.h"
#include "ops/attention/core/catalogue.h"
#include "ops/elementwise.h"
#include "ops/view.h"

namespace tacet::internal {
namespace hugging_face {
namespace {

void require_plain_softmax(const ModelConfig& config) {
  require(config.causal, "it is a masked encoder, and GPT-2, Llama and Qwen are causal");
  require(config.mlp != nn::MlpKind::none,
          "it has no MLP, and GPT-2, Llama and Qwen have one in every layer");
  for (const Variant& variant : config.variants()) {
    const bool names_positions = variant.has("rope") || variant.has("nope");
    const bool is_plain = variant.base() == "sm" && parts_of(variant).size() == (names_positions ? 2 : 1);
    require(is_plain, "its attention is {}, and GPT-2, Llama and Qwen have only sm, with or without rope",
            variant.name());
  }
}

/// Rows of q, k and v, with those of each key head repeated until there are `key_heads`.
Tensor with_key_heads(const Tensor& qkv, const ModelConfig& config, Index key_heads) {
  const Tensor heads = reshape(qkv, {1, -1, config.width_of_head(), qkv.count() / qkv.size(0)});
  const Tensor q = slice(heads, 1, 0, config.heads);
  const Tensor k = slice(heads, 1, config.heads, config.key_heads());
  const Tensor v = slice(heads, 1, config.heads + config.key_heads(), config.key_heads());
  return reshape(concatenate({q, repeat_heads(k, key_heads), repeat_heads(v, key_heads)}, 1),
                 qkv.shape().with(0, -1));
}

/// The model's weights in the shapes of `wider`, which computes the same with them.
std::map<std::string, Tensor> widened_weights(const Transformer& model, const ModelConfig& wider) {
  const ModelConfig& config = model.config();
  std::map<std::string, Tensor> weights = model.parameters().tensors();
  for (auto& [name, weight] : weights) {
    if (name.find(".qkv.") != std::string::npos) weight = with_key_heads(weight, config, wider.key_heads());
  }
  // They have no option `gain`, so it goes into the last weights that make the queries.
  for (Index layer = 0; layer < config.layers; ++layer) {
    const std::string last = fmt::format("blocks.{}.{}.", layer, config.qk_norm ? "q_norm" : "qkv");
    for (auto& [name, weight] : weights) {
      if (!name.starts_with(last)) continue;
      weight = weight.copy();
      const Tensor of_queries =
          config.qk_norm ? weight : slice(weight, 0, 0, config.heads * config.width_of_head());
      of_queries.assign(model.attention(layer).variant().number("gain") * of_queries);
    }
  }
  const Transformer target(wider);
  for (const auto& [name, shape] : target.parameters().shapes()) {
    if (!weights.contains(name)) weights[name] = Tensor::zeros(shape, DType::f32, model.device());
  }
  return weights;
}

std::map<std::string, Tensor> their_tensors(const Family& family, const Transformer& model,
                                            const ModelConfig& wider) {
  const NoRecording no_recording;
  const std::map<std::string, Tensor> ours = widened_weights(model, wider);
  std::map<std::string, Tensor> theirs;
  for (const Piece& piece : pieces_of(family, wider)) {
    const Tensor& whole = ours.at(piece.ours);
    const std::string name = piece.theirs == output_layer ? piece.theirs : family.body + piece.theirs;
    theirs[name] =
        reshape(in_their_order(piece, whole, wider.width_of_head()), their_shape(piece, whole.shape()));
  }
  return theirs;
}

constexpr const char* weights_name = "model.safetensors";
constexpr const char* config_name = "config.json";
/// In the weights' metadata: the names in the folder, so that a later export can tell them from anyone
/// else's.
constexpr const char* names_key = "tacet_export";

/// What an export in this folder may have written. Older ones list no names, and may have left drafts.
std::set<std::string> exported_names(const std::string& folder) {
  std::set<std::string> names;
  for (const std::string name : {weights_name, config_name, "tokenizer.json", "tokenizer_config.json"})
    names.insert({name, name + ".partial"});
  std::vector<std::string> noted;
  try {
    noted = split(load_metadata(folder + "/" + weights_name)[names_key], '/');
  } catch (const Error&) {
    return names;  // there are no weights, or they are damaged
  }
  for (const std::string& name : noted) {
    if (!name.empty() && !name.starts_with('.')) names.insert(name);
  }
  return names;
}

/// Any other file of a model or a tokenizer would be read along with ours.
void require_room_for_export(const std::string& folder, bool force) {
  if (!path_exists(folder)) return;
  require(is_folder(folder), "'{}' is a file, and a model needs a folder; choose another name", folder);
  const std::set<std::string> exported = exported_names(folder);
  bool holds_model = false;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    require(name.starts_with('.') || exported.contains(name),
            "'{}' holds '{}', which no export writes; choose an empty or a new folder", folder, name);
    holds_model = holds_model || exported.contains(name);
  }
  require(!path_exists(run_file(folder, run_files::vocabulary)),
          "'{}' holds a run; choose an empty or a new folder", folder);
  require(force || !holds_model, "'{}' already holds a model; {}", folder, advice().replace_model);
}

/// The weights come first, since they list the rest. The config comes last, since nothing loads without it.
std::vector<std::string> in_order_of_placing(std::set<std::string> names) {
  names.erase(weights_name);
  names.erase(config_name);
  std::vector<std::string> ordered{weights_name};
  ordered.insert(ordered.end(), names.begin(), names.end());
  ordered.emplace_back(config_name);
  return ordered;
}

void replace_export(const std::string& folder, const std::map<std::string, Tensor>& tensors,
                    const TextsByName& texts, bool force) {
  std::set<std::string> names;
  for (const auto& text : texts) names.insert(text.first.substr(0, text.first.find('/')));
  const Metadata metadata{{"format", "pt"}, {names_key, listed({names.begin(), names.end()}, "/")}};
  names.merge(exported_names(folder));
  const RunFolder locked(folder, in_order_of_placing(names));
  require_room_for_export(folder, force);  // another process may have come between
  locked.replace([&](const std::string& draft) {
    save_tensors(draft + "/" + weights_name, tensors, metadata);
    for (const auto& [name, text] : texts) {
      const std::filesystem::path path = std::filesystem::path(draft) / name;
      make_folder(path.parent_path());
      write_file(path, text);
    }
  });
}

}  // namespace
}  // namespace hugging_face

std::string write_hugging_face(const std::string& folder, const Run& run, bool force) {
  using namespace hugging_face;
  const Transformer& model = *run.model;
  const Family& family = model.config().norm == Norm::layer ? gpt2 : llama;
  ModelConfig wider;
  try {
    require_plain_softmax(model.config());
    wider = family.widened(model.config());
  } catch (const Error& error) {
    fail("transformers cannot express this model: {}", error.what());
  }
  require_room_for_export(folder, force);
  const TextsByName texts = settings_files(family, wider, run);
  replace_export(folder, their_tensors(family, model, wider), texts, force);
  return nlohmann::json::parse(texts.at(config_name))["model_type"];
}

}  // namespace tacet::internal
