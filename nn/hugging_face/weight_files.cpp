// Reading the tensors of a Hugging Face folder.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/json.h"
#include "engine/io/safetensors.h"
#include "nn/hugging_face/folder.h"

namespace tacet::internal::hugging_face {
namespace {

using Tensors = std::map<std::string, Tensor>;

std::set<std::string> shards_in(const std::string& index) {
  const nlohmann::json file = parse_json_object(read_file(index), index);
  require(file.contains("weight_map") && file["weight_map"].is_object(),
          "'{}' has no weight_map; download it again", index);
  std::set<std::string> names;
  for (const nlohmann::json& name : file["weight_map"]) {
    require(name.is_string() && name.get<std::string>().find('/') == std::string::npos,
            "'{}' names the shard {:.200}, which is no file beside it; download it again", index,
            name.dump(-1, ' ', true));
    names.insert(name.get<std::string>());
  }
  return names;
}

Tensors all_tensors(const std::string& folder) {
  const std::string whole = folder + "/model.safetensors";
  if (path_exists(whole)) return load_tensors(whole);
  require(path_exists(whole + ".index.json"),
          "'{}' has neither model.safetensors nor model.safetensors.index.json; download those, or save the "
          "model again with save_pretrained",
          folder);
  const std::set<std::string> shards = shards_in(whole + ".index.json");
  for (const std::string& name : shards)
    require(path_exists(fmt::format("{}/{}", folder, name)), "'{}' lacks the shard '{}'; finish the download",
            folder, name);
  Tensors tensors;
  for (const std::string& name : shards) {
    Tensors shard = load_tensors(fmt::format("{}/{}", folder, name));
    tensors.merge(shard);
    if (!shard.empty())
      fail("in '{}', two shards hold '{}'; save the model again", folder, shard.begin()->first);
  }
  return tensors;
}

/// A wrapper, such as DDP's `module` or a trainer's `model`, puts its name before every tensor's.
/// torch.compile puts `_orig_mod` wherever it was applied, and the body is `transformer` or `model`.
Tensors without_wrappers(const Tensors& tensors, const std::string& folder) {
  std::vector<std::vector<std::string>> names;
  for (const auto& entry : tensors) {
    std::vector<std::string>& words = names.emplace_back(split(entry.first, '.'));
    std::erase_if(words, [](const std::string& word) {
      return word == "_orig_mod" || word == "transformer" || word == "model";
    });
  }
  const auto starts_alike = [&](const auto& words) { return words.size() > 2 && words[0] == names[0][0]; };
  while (!names.empty() && std::all_of(names.begin(), names.end(), starts_alike)) {
    for (std::vector<std::string>& words : names) words.erase(words.begin());
  }
  Tensors bare;
  for (const auto& [name, tensor] : tensors) {
    require(bare.emplace(listed(names[bare.size()], "."), tensor).second,
            "'{}' holds '{}' under two names; save one model only", folder, name);
  }
  return bare;
}

/// GPT-2's causal mask, and the speeds of `rope`, which transformers too works out from the config.
bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

}  // namespace

Tensors read_weight_files(const std::string& folder) {
  Tensors tensors = without_wrappers(all_tensors(folder), folder);
  std::erase_if(tensors, [](const auto& entry) { return is_buffer(entry.first); });
  return tensors;
}

}  // namespace tacet::internal::hugging_face
