// Internal: Hugging Face's tokenizer files, as those who read and write them see them. The files can describe
// many kinds of tokenizer, so each setting that changes ids is either honoured or refused by name.
#pragma once

#include <nlohmann/json.hpp>

#include "nn/tokenizers/vocabulary.h"

namespace tacet::internal {

/// One JSON file of a tokenizer. If it is absent it has no settings.
class TokenizerFile {
 public:
  explicit TokenizerFile(std::string file);

  const std::string path;
  const bool exists;

  /// By a JSON pointer, such as "/model/type". Null if it is not set.
  const nlohmann::json& operator[](const std::string& place) const;
  /// The setting must be null, or one of these.
  void allow(const std::string& place, const std::vector<nlohmann::json>& values = {}) const;
  [[noreturn]] void refuse(const std::string& place, const std::string& reason) const;
  void require_sound(bool holds, const std::string& fault) const;

 private:
  nlohmann::json json_ = nlohmann::json::object();
};

/// Whether the files beside `path` belong to it, as its own name shows.
bool has_company(const std::string& path);
/// The path of the file `name` in the folder of `path`. Empty if `path` stands alone.
std::string file_beside(const std::string& path, const char* name);

/// Empty unless it is a string.
std::string text_of(const nlohmann::json& value);

/// All that tokenizer.json says but for its lists: the kind, and the steps before and after the model.
Vocabulary read_pipeline(const TokenizerFile& file);

/// The normalizer that drops heading lines, as "word" does.
nlohmann::json heading_remover();

}  // namespace tacet::internal
