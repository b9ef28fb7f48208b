#include "nn/tokenizers/hugging_face_file.h"

#include <algorithm>
#include <filesystem>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/json.h"

namespace tacet::internal {

TokenizerFile::TokenizerFile(std::string file) : path(std::move(file)), exists(path_exists(path)) {
  if (exists) json_ = parse_json_object(read_file(path), path);
}

const nlohmann::json& TokenizerFile::operator[](const std::string& place) const {
  static const nlohmann::json none;
  const nlohmann::json::json_pointer pointer(place);
  return json_.contains(pointer) ? json_.at(pointer) : none;
}

void TokenizerFile::allow(const std::string& place, const std::vector<nlohmann::json>& values) const {
  const nlohmann::json& found = (*this)[place];
  if (found.is_null() || std::find(values.begin(), values.end(), found) != values.end()) return;
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const nlohmann::json& value : values) names.push_back(value.dump());
  refuse(place, fmt::format("only {} can be read, as in a byte-level BPE like GPT-2's",
                            names.empty() ? "null" : listed(names, " or ")));
}

void TokenizerFile::refuse(const std::string& place, const std::string& reason) const {
  fail("'{}' sets {} to {:.100}; {}", path, listed(split(place.substr(1), '/'), "."),
       (*this)[place].dump(-1, ' ', true), reason);
}

void TokenizerFile::require_sound(bool holds, const std::string& fault) const {
  require(holds, "'{}' is damaged: {}; restore it from a good copy", path, fault);
}

bool has_company(const std::string& path) {
  const std::filesystem::path name = std::filesystem::path(path).filename();
  return name == "tokenizer.json" || name == "vocab.json";
}

std::string file_beside(const std::string& path, const char* name) {
  return has_company(path) ? std::filesystem::path(path).replace_filename(name).string() : "";
}

std::string text_of(const nlohmann::json& value) { return value.is_string() ? value.get<std::string>() : ""; }

nlohmann::json heading_remover() {
  const std::string heading = fmt::format(R"(^{0}*={0}+\S.*{0}={0}*$)", R"([^\S\n])");
  return {{"type", "Replace"}, {"pattern", {{"Regex", heading}}}, {"content", ""}};
}

}  // namespace tacet::internal
