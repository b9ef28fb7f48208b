// Which files of a Hugging Face folder belong to a tokenizer.
#include <algorithm>
#include <array>
#include <filesystem>

#include "engine/io/files.h"
#include "nn/tokenizers/hugging_face.h"
#include "nn/tokenizers/unicode.h"

namespace tacet::internal {
namespace {

constexpr std::array tokenizer_file_names{"tokenizer.json",          "tokenizer_config.json",
                                          "special_tokens_map.json", "added_tokens.json",
                                          "chat_template.jinja",     "chat_template.json"};
constexpr const char* template_folder = "additional_chat_templates";

/// Whether the files beside `path` belong to it, as its own name shows.
bool has_company(const std::string& path) {
  const std::filesystem::path name = std::filesystem::path(path).filename();
  return name == "tokenizer.json" || name == "vocab.json";
}

void keep_file(const std::string& path, const std::string& name, TextsByName& kept) {
  if (!path_exists(path)) return;
  const std::string& text = kept[name] = read_file(path);
  require_sound(valid_utf8_prefix(text) == text.size(), path, "it is not UTF-8 text");
}

}  // namespace

std::string file_beside(const std::string& path, const char* name) {
  return has_company(path) ? std::filesystem::path(path).replace_filename(name).string() : "";
}

TextsByName read_tokenizer_source(const std::string& path) {
  TextsByName kept;
  for (const char* name : tokenizer_file_names) keep_file(file_beside(path, name), name, kept);
  std::error_code none;
  for (const auto& entry : std::filesystem::directory_iterator(file_beside(path, template_folder), none)) {
    const std::string name = std::filesystem::path(template_folder) / entry.path().filename();
    if (is_tokenizer_source(name)) keep_file(entry.path(), name, kept);
  }
  if (!has_company(path)) keep_file(path, "tokenizer.json", kept);
  return kept;
}

bool is_tokenizer_source(const std::string& name) {
  const std::filesystem::path path = name;
  return std::ranges::count(tokenizer_file_names, name) > 0 ||
         (path.parent_path() == template_folder && path.extension() == ".jinja");
}

TextsByName read_model_source(const std::string& folder) {
  TextsByName kept;
  for (const char* name : {"config.json", "generation_config.json"})
    keep_file(folder + "/" + name, name, kept);
  return kept;
}

}  // namespace tacet::internal
