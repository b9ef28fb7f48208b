// Internal: the settings in one of Hugging Face's JSON files, a model's or a tokenizer's. Each method throws,
// naming the setting, if its value will not do.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "kernels/types.h"

namespace tacet::internal {

/// A setting that is left out, or is null, has the value `usual`: that of transformers. A key
/// may be a path through nested values, such as "model/type".
class Settings {
 public:
  /// `path` and `use` are for messages, such as "only 1 can be imported".
  Settings(std::string path, const std::string& text, std::string use = "imported");

  const std::string& path() const { return path_; }
  const nlohmann::json& all() const { return values_; }
  /// Null if it is not set.
  const nlohmann::json& operator[](const std::string& key) const;
  bool has(const std::string& key) const { return !(*this)[key].is_null(); }
  bool is_null(const std::string& key) const { return mentions(key) && !has(key); }
  bool flag(const std::string& key, bool usual) const;
  Index size(const std::string& key, Index usual, Index least = 1) const;
  double positive(const std::string& key, double usual) const;
  /// The place of its value in `allowed`, whose first is the usual one.
  std::size_t one_of(const std::string& key, const std::vector<nlohmann::json>& allowed) const;
  /// The same for each entry of a list of `count`.
  std::vector<std::size_t> each_one_of(const std::string& key, Index count,
                                       const std::vector<nlohmann::json>& allowed) const;
  /// The settings of a nested object.
  Settings within(const std::string& key) const;
  /// For a setting that must not be set at all.
  void refuse(const std::string& key, const std::string& reason) const;
  /// Unless it holds, the setting is refused, and `rule` says what would do.
  void insist(bool holds, const std::string& key, const std::string& rule) const;

 private:
  bool mentions(const std::string& key) const;
  std::size_t place_in(const std::vector<nlohmann::json>& allowed, const nlohmann::json& value,
                       const std::string& key) const;

  std::string path_, use_;
  std::string prefix_;  // of a nested object's keys, for messages
  nlohmann::json values_;
};

}  // namespace tacet::internal
