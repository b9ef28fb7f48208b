#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/safetensors.h"
#include "nn/data/hugging_face_export.h"
#include "nn/hugging_face/family.h"
#include "nn/hugging_face/folder.h"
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
    const bool is_plain = variant.base() == "sm" && parts_of(variant).size() == (variant.has("rope") ? 2 : 1);
    require(is_plain, "its attention is {}, and GPT-2, Llama and Qwen have only sm and sm_rope",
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

nlohmann::json their_config(const Family& family, const ModelConfig& wider, const Tokenizer& tokenizer) {
  nlohmann::json file = family.write(wider);
  const std::optional<std::int32_t> begin = tokenizer.begin_of_text();
  const std::optional<std::int32_t> end = tokenizer.end_of_text();
  file["vocab_size"] = wider.vocabulary;
  file["tie_word_embeddings"] = wider.tied;
  file["dtype"] = "float32";
  file["eos_token_id"] = end ? nlohmann::json(*end) : nullptr;
  file["bos_token_id"] = begin ? nlohmann::json(*begin) : file["eos_token_id"];
  return file;
}

/// Any other file of a model or a tokenizer would be read along with ours.
void require_room_for_export(const std::string& folder, bool force) {
  if (!path_exists(folder)) return;
  require(is_folder(folder), "'{}' is a file, and a model needs a folder; choose another name", folder);
  const std::set<std::string> written{"config.json", "model.safetensors", "tokenizer.json",
                                      "tokenizer_config.json"};
  bool holds_model = false;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    require(name.starts_with('.') || written.contains(name),
            "'{}' holds '{}', which no export writes; choose an empty or a new folder", folder, name);
    holds_model = holds_model || written.contains(name);
  }
  require(force || !holds_model, "'{}' already holds a model; {}", folder, cures::replace_model);
}

}  // namespace
}  // namespace hugging_face

std::string write_hugging_face(const std::string& folder, const Transformer& model,
                               const Tokenizer& tokenizer, bool force) {
  using namespace hugging_face;
  const Family& family = model.config().norm == Norm::layer ? gpt2 : llama;
  ModelConfig wider;
  try {
    require_plain_softmax(model.config());
    wider = family.widened(model.config());
  } catch (const Error& error) {
    fail("transformers cannot express this model: {}", error.what());
  }
  require_room_for_export(folder, force);
  const nlohmann::json config = their_config(family, wider, tokenizer);
  make_folder(folder);
  save_hugging_face_tokenizer(tokenizer, folder);    // first, since it may be refused
  std::filesystem::remove(folder + "/config.json");  // so that a folder that is half written does not load
  save_tensors(folder + "/model.safetensors", their_tensors(family, model, wider), {{"format", "pt"}});
  write_file(folder + "/config.json", config.dump(2) + "\n");
  return config["model_type"];
}

}  // namespace tacet::internal
