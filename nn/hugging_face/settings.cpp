#include "nn/hugging_face/settings.h"

#include <algorithm>

#include "engine/check.h"
#include "engine/io/json.h"

namespace tacet::internal::hugging_face {
namespace {

std::string choices_text(const std::vector<nlohmann::json>& allowed) {
  std::vector<std::string> names;
  names.reserve(allowed.size());
  for (const nlohmann::json& value : allowed) names.push_back(value.dump());
  return "only " + listed(names, " or ") + " can be imported";
}

}  // namespace

Settings::Settings(const std::string& path, const std::string& text)
    : path_(path), values_(parse_json_object(text, path)) {}

void Settings::insist(bool holds, const char* key, const std::string& rule) const {
  if (holds) return;
  require(values_.contains(key), "'{}' does not set {}{}; {}", path_, prefix_, key, rule);
  fail("'{}' sets {}{} to {:.200}; {}", path_, prefix_, key, values_[key].dump(-1, ' ', true), rule);
}

void Settings::refuse(const char* key, const std::string& reason) const { insist(!has(key), key, reason); }

bool Settings::flag(const char* key, bool usual) const {
  return one_of(key, {usual, !usual}) == 0 ? usual : !usual;
}

Index Settings::size(const char* key, Index usual, Index least) const {
  if (!has(key)) return usual;
  const nlohmann::json& value = values_[key];
  insist(value.is_number_unsigned() && value >= least && value <= 1 << 24, key,
         fmt::format("it must be a whole number from {} to 2^24", least));
  return value.get<Index>();
}

double Settings::positive(const char* key, double usual) const {
  if (!has(key)) return usual;
  insist(values_[key].is_number() && values_[key] > 0, key, "it must be a number above 0");
  return values_[key].get<double>();
}

std::size_t Settings::one_of(const char* key, const std::vector<nlohmann::json>& allowed) const {
  if (!has(key)) return 0;
  const auto found = std::find(allowed.begin(), allowed.end(), values_[key]);
  insist(found != allowed.end(), key, choices_text(allowed));
  return found - allowed.begin();
}

std::vector<std::size_t> Settings::each_one_of(const char* key, Index count,
                                               const std::vector<nlohmann::json>& allowed) const {
  const nlohmann::json& list = values_.at(key);
  insist(list.is_array() && std::ssize(list) == count, key, fmt::format("it must be a list of {}", count));
  std::vector<std::size_t> places;
  for (const nlohmann::json& value : list) {
    const auto found = std::find(allowed.begin(), allowed.end(), value);
    insist(found != allowed.end(), key, choices_text(allowed));
    places.push_back(found - allowed.begin());
  }
  return places;
}

Settings Settings::within(const char* key) const {
  insist(!has(key) || values_[key].is_object(), key, "it must be an object");
  Settings nested = *this;
  nested.prefix_ += key + std::string(".");
  nested.values_ = has(key) ? values_[key] : nlohmann::json::object();
  return nested;
}

}  // namespace tacet::internal::hugging_face
