#include "nn/models/gpt2.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/json.h"
#include "engine/io/safetensors.h"
#include "ops/view.h"

namespace tacet {
namespace {

using Gpt2Tensors = std::map<std::string, Tensor>;

/// The settings of config.json. One that is left out has Hugging Face's default.
class Gpt2Settings {
 public:
  explicit Gpt2Settings(const std::string& path)
      : path_(path), file_(internal::parse_json_object(internal::read_file(path, 1 << 20), path)) {}

  /// Returns the place of the setting's value in `allowed`. The default is the first.
  std::size_t one_of(const char* key, const std::vector<nlohmann::json>& allowed) const {
    if (!file_.contains(key)) return 0;
    std::vector<std::string> names;
    for (const nlohmann::json& value : allowed) {
      if (value == file_[key]) return names.size();
      names.push_back(value.dump());
    }
    fail("'{}' sets {} to {}; only {} can be imported", path_, key, file_[key].dump(), listed(names, " or "));
  }

  Index size(const char* key, Index usual) const {
    if (!file_.contains(key)) return usual;
    require(file_[key].is_number_unsigned() && file_[key] >= 1 && file_[key] <= 1 << 24,
            "'{}' sets {} to {}; it must be a whole number from 1 to 2^24", path_, key, file_[key].dump());
    return file_[key].get<Index>();
  }

 private:
  std::string path_;
  nlohmann::json file_;
};

ModelConfig read_gpt2_config(const std::string& path) {
  const Gpt2Settings settings(path);
  settings.one_of("model_type", {"gpt2"});
  ModelConfig config{.vocabulary = settings.size("vocab_size", 50257),
                     .length = settings.size("n_positions", 1024),
                     .layers = settings.size("n_layer", 12),
                     .heads = settings.size("n_head", 12),
                     .width = settings.size("n_embd", 768),
                     .biases = true,
                     .attention_biases = true};
  config.tied = settings.one_of("tie_word_embeddings", {true, false}) == 0;
  config.gelu_tanh =
      settings.one_of("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"}) < 3;
  settings.one_of("n_inner", {nullptr, 4 * config.width});
  settings.one_of("layer_norm_epsilon", {1e-5});
  settings.one_of("scale_attn_weights", {true});
  settings.one_of("scale_attn_by_inverse_layer_idx", {false});
  settings.one_of("add_cross_attention", {false});
  return config;
}

/// A wrapper, such as DDP's `module` or a trainer's `model`, puts its name before every tensor's.
/// torch.compile puts `_orig_mod` wherever it was applied, and the model's body is `transformer`.
Gpt2Tensors without_wrappers(const Gpt2Tensors& tensors, const std::string& path) {
  std::vector<std::vector<std::string>> names;
  for (const auto& entry : tensors) {
    std::vector<std::string>& words = names.emplace_back(split(entry.first, '.'));
    std::erase_if(words,
                  [](const std::string& word) { return word == "_orig_mod" || word == "transformer"; });
  }
  const auto starts_alike = [&](const auto& words) { return words.size() > 2 && words[0] == names[0][0]; };
  while (!names.empty() && std::all_of(names.begin(), names.end(), starts_alike)) {
    for (std::vector<std::string>& words : names) words.erase(words.begin());
  }
  Gpt2Tensors bare;
  for (const auto& [name, tensor] : tensors) {
    require(bare.emplace(listed(names[bare.size()], "."), tensor).second,
            "'{}' holds '{}' under two names; save one model only", path, name);
  }
  return bare;
}

/// Takes the file's tensors one by one under our names, so that what is left over can be reported.
class Gpt2Weights {
 public:
  explicit Gpt2Weights(std::string path) : path_(std::move(path)) {
    theirs_ = without_wrappers(load_tensors(path_), path_);
    std::erase_if(theirs_, [](const auto& entry) {  // the causal mask
      return entry.first.ends_with(".attn.bias") || entry.first.ends_with(".attn.masked_bias");
    });
  }

  Gpt2Tensors renamed(const ModelConfig& config) {
    const Index width = config.width;
    const Shape table{config.vocabulary, width};
    if (config.tied) merge_tied_output();
    ours_["embedding"] = take("wte.weight", table);
    ours_["positions"] = take("wpe.weight", {config.length, width});
    if (!config.tied) ours_["output"] = take("lm_head.weight", table);
    take_norm("ln_f", "norm", width);
    for (Index layer = 0; layer < config.layers; ++layer) {
      const std::string from = fmt::format("h.{}.", layer), to = fmt::format("blocks.{}.", layer);
      take_norm(from + "ln_1", to + "norm1", width);
      take_norm(from + "ln_2", to + "norm2", width);
      take_linear(from + "attn.c_attn", to + "qkv", width, 3 * width);
      take_linear(from + "attn.c_proj", to + "out", width, width);
      take_linear(from + "mlp.c_fc", to + "up", width, 4 * width);
      take_linear(from + "mlp.c_proj", to + "down", 4 * width, width);
    }
    if (!theirs_.empty())
      fail("'{}' has the tensor '{}', which the GPT-2 of config.json lacks; import a plain language model",
           path_, theirs_.begin()->first);
    return ours_;
  }

 private:
  /// A tied matrix is saved under either name, or both.
  void merge_tied_output() {
    const auto output = theirs_.extract("lm_head.weight");
    if (!output) return;
    const Tensor& embedding = theirs_.emplace("wte.weight", output.mapped()).first->second;
    require(
        embedding.values<float>() == output.mapped().values<float>(),
        "in '{}', lm_head.weight differs from wte.weight; set tie_word_embeddings to false in config.json",
        path_);
  }

  Tensor take(const std::string& name, const Shape& shape) {
    const auto found = theirs_.extract(name);
    require(!found.empty(), "'{}' has no tensor '{}'; check that config.json belongs to these weights", path_,
            name);
    const Tensor& tensor = found.mapped();
    require(tensor.shape() == shape && is_float(tensor.dtype()),
            "in '{}', the tensor '{}' is {} {}, but config.json calls for floats {}; check that they belong "
            "together",
            path_, name, tensor.dtype(), tensor.shape(), shape);
    return tensor;
  }

  void take_norm(const std::string& from, const std::string& to, Index width) {
    ours_[to + ".gain"] = take(from + ".weight", {width});
    ours_[to + ".bias"] = take(from + ".bias", {width});
  }

  /// GPT-2's Conv1D keeps its matrix as [in, out], and ours is [out, in]. A square one would load either way.
  void take_linear(const std::string& from, const std::string& to, Index in, Index out) {
    ours_[to + ".weight"] = transpose(take(from + ".weight", {in, out}));
    ours_[to + ".bias"] = take(from + ".bias", {out});
  }

  std::string path_;
  Gpt2Tensors theirs_, ours_;
};

}  // namespace

Gpt2 read_gpt2(const std::string& folder) {
  require(internal::path_exists(folder + "/config.json"),
          "'{}' has no config.json; name a folder downloaded from Hugging Face, or made by save_pretrained",
          folder);
  const ModelConfig config = read_gpt2_config(folder + "/config.json");
  require(internal::path_exists(folder + "/model.safetensors"),
          "'{}' has no model.safetensors; download that file, or save the model as one safetensors file",
          folder);
  Gpt2 gpt2{std::make_unique<Transformer>(config), load_tokenizer(folder)};
  require(gpt2.tokenizer->size() <= config.vocabulary,
          "the tokenizer in '{}' has {} tokens, but vocab_size is {}; use the model's own tokenizer files",
          folder, gpt2.tokenizer->size(), config.vocabulary);
  const Gpt2Tensors tensors = Gpt2Weights(folder + "/model.safetensors").renamed(config);
  gpt2.model->initialise(0);
  gpt2.model->parameters().load(tensors);
  return gpt2;
}

}  // namespace tacet
