// Internal: the settings of a config.json. Each method throws, naming the setting, if its value will not do.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "kernels/types.h"

namespace tacet::internal::hugging_face {

/// A setting that is left out, or is null, has the value `usual`: that of transformers.
class Settings {
 public:
  /// `path` is for messages.
  Settings(const std::string& path, const std::string& text);

  const nlohmann::json& all() const { return values_; }
  bool has(const char* key) const { return values_.contains(key) && !values_[key].is_null(); }
  bool is_null(const char* key) const { return values_.contains(key) && values_[key].is_null(); }
  bool flag(const char* key, bool usual) const;
  Index size(const char* key, Index usual, Index least = 1) const;
  double positive(const char* key, double usual) const;
  /// The place of its value in `allowed`, whose first is the usual one.
  std::size_t one_of(const char* key, const std::vector<nlohmann::json>& allowed) const;
  /// The same for each entry of a list of `count`.
  std::vector<std::size_t> each_one_of(const char* key, Index count,
                                       const std::vector<nlohmann::json>& allowed) const;
  /// The settings of a nested object.
  Settings within(const char* key) const;
  /// For a setting that cannot be imported at all.
  void refuse(const char* key, const std::string& reason) const;
  /// Unless it holds, the setting is refused, and `rule` says what would do.
  void insist(bool holds, const char* key, const std::string& rule) const;

 private:
  std::string path_;
  std::string prefix_;  // of a nested object's keys, for messages
  nlohmann::json values_;
};

}  // namespace tacet::internal::hugging_face
