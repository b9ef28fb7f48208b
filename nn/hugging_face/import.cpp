#include <algorithm>
#include <cmath>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/hugging_face/folder.h"
#include "nn/train/memory.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace hugging_face {
namespace {

using WeightsByName = std::map<std::string, Tensor>;

/// A tied matrix is saved under either name, or both.
void merge_tied_output(WeightsByName& theirs, const char* embedding, const std::string& folder) {
  const auto output = theirs.extract(output_layer);
  if (!output) return;
  const Tensor& table = theirs.emplace(embedding, output.mapped()).first->second;
  require(table.values<float>() == output.mapped().values<float>(),
          "in '{}', {} differs from {}; set tie_word_embeddings to false in config.json", folder,
          output_layer, embedding);
}

/// Before any memory is spent on a model of the config's sizes.
void require_just_these(WeightsByName theirs, const std::vector<Piece>& pieces, const Transformer& model,
                        const std::string& folder) {
  const std::map<std::string, Shape> ours = model.parameters().shapes();
  for (const Piece& piece : pieces) {
    const auto found = theirs.extract(piece.theirs);
    require(!found.empty(), "'{}' has no tensor '{}'; check that config.json belongs to these weights",
            folder, piece.theirs);
    const Tensor& tensor = found.mapped();
    const Shape shape = their_shape(piece, ours.at(piece.ours));
    require(tensor.shape() == shape && is_float(tensor.dtype()),
            "in '{}', the tensor '{}' is {} {}, but config.json calls for floats {}; check that they belong "
            "together",
            folder, piece.theirs, tensor.dtype(), tensor.shape(), shape);
  }
  if (!theirs.empty())
    fail("'{}' has the tensor '{}', which the model of config.json lacks; import a plain language model",
         folder, theirs.begin()->first);
}

void put_weights(const Family& family, Transformer& model, const std::string& folder) {
  const ModelConfig& config = model.config();
  const std::vector<Piece> pieces = pieces_of(family, config);
  WeightsByName theirs = read_weight_files(folder);
  if (config.tied) merge_tied_output(theirs, family.embedding, folder);
  require_just_these(theirs, pieces, model, folder);
  require_memory_to_run(model, 1, Device::cpu);

  WeightsByName zeros;  // so that nothing is drawn
  for (const Piece& piece : pieces) zeros[piece.ours] = Tensor::zeros({});
  model.initialise_from(zeros, 0, Device::cpu, DType::f32);
  const WeightsByName ours = model.parameters().tensors();
  for (const Piece& piece : pieces) {
    const Tensor values = cast(theirs.extract(piece.theirs).mapped(), DType::f32);
    require(std::isfinite(sum(values).item()),
            "in '{}', the tensor '{}' is not finite; download or save the model again", folder, piece.theirs);
    const Tensor place = in_their_order(piece, ours.at(piece.ours), config.width_of_head());
    place.assign(reshape(values, place.shape()));
  }
}

/// Python's `tacet.patch` notes each layer's variant in the config.
void require_unpatched(const Settings& settings) {
  if (!settings.has("tacet")) return;
  const Settings patch = settings.within("tacet");
  const nlohmann::json& variants = patch["variants"];
  const auto is_softmax = [](const nlohmann::json& name) { return name == "sm"; };
  patch.insist(
      !variants.empty() && std::all_of(variants.begin(), variants.end(), is_softmax), "variants",
      "it was saved after tacet.patch, and only softmax can be imported; open it in Python, or import the "
      "unpatched model and give --attention");
}

const Family& family_in(const Settings& settings) {
  require_unpatched(settings);
  const std::vector<nlohmann::json> types{"gpt2", "llama", "qwen2", "qwen3", "smollm3"};
  const nlohmann::json type = settings.has("model_type") ? settings["model_type"] : types[0];
  settings.insist(
      std::ranges::count(types, type) > 0, "model_type",
      "only gpt2, llama, qwen2, qwen3 and smollm3 can be imported; to try a variant under any other, use "
      "tacet.patch in Python");
  settings.refuse("quantization_config", "only f32, f16 and bf16 weights can be imported");
  settings.within("auto_map")
      .refuse("AutoModelForCausalLM", "a model with code of its own cannot be imported");
  settings.one_of("is_causal", {true});
  return type == "gpt2" ? gpt2 : llama;
}

std::unique_ptr<Transformer> model_of(const ModelConfig& config, const std::string& path) {
  try {
    return std::make_unique<Transformer>(config);
  } catch (const Error& error) {
    fail("in '{}': {}", path, error.what());
  }
}

}  // namespace
}  // namespace hugging_face

OpenedRun read_hugging_face(const std::string& folder) {
  const std::string path = folder + "/config.json";
  require(path_exists(path),
          "'{}' has no config.json; name a folder downloaded from Hugging Face, or made by save_pretrained",
          folder);
  const Settings settings(path, read_file(path, 1 << 20));
  settings.refuse("format_version", "this is a run already");
  const hugging_face::Family& family = hugging_face::family_in(settings);
  OpenedRun opened{hugging_face::model_of(family.read(settings), path),
                   load_tokenizer_with(folder, read_model_source(folder))};
  const Index vocabulary = opened.model->config().vocabulary;
  require(opened.tokenizer->size() <= vocabulary,
          "the tokenizer in '{}' has {} tokens, but vocab_size is {}; use the model's own tokenizer files",
          folder, opened.tokenizer->size(), vocabulary);
  hugging_face::put_weights(family, *opened.model, folder);
  return opened;
}

}  // namespace tacet::internal
