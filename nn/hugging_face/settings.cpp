#include "nn/hugging_face/settings.h"

#include <algorithm>

#include "engine/check.h"
#include "engine/io/json.h"

namespace tacet::internal {

Settings::Settings(std::string path, const std::string& text, std::string use)
    : path_(std::move(path)), use_(std::move(use)), values_(parse_json_object(text, path_)) {}

bool Settings::mentions(const std::string& key) const {
  return values_.contains(nlohmann::json::json_pointer("/" + key));
}

const nlohmann::json& Settings::operator[](const std::string& key) const {
  static const nlohmann::json none;
  return mentions(key) ? values_.at(nlohmann::json::json_pointer("/" + key)) : none;
}

void Settings::insist(bool holds, const std::string& key, const std::string& rule) const {
  if (holds) return;
  const std::string name = prefix_ + listed(split(key, '/'), ".");
  require(mentions(key), "'{}' does not set {}; {}", path_, name, rule);
  fail("'{}' sets {} to {:.200}; {}", path_, name, (*this)[key].dump(-1, ' ', true), rule);
}

void Settings::refuse(const std::string& key, const std::string& reason) const {
  insist(!has(key), key, reason);
}

bool Settings::flag(const std::string& key, bool usual) const {
  return one_of(key, {usual, !usual}) == 0 ? usual : !usual;
}

Index Settings::size(const std::string& key, Index usual, Index least) const {
  if (!has(key)) return usual;
  const nlohmann::json& value = (*this)[key];
  insist(value.is_number_unsigned() && value >= least && value <= 1 << 24, key,
         fmt::format("it must be a whole number from {} to 2^24", least));
  return value.get<Index>();
}

double Settings::positive(const std::string& key, double usual) const {
  if (!has(key)) return usual;
  const nlohmann::json& value = (*this)[key];
  insist(value.is_number() && value > 0, key, "it must be a number above 0");
  return value.get<double>();
}

std::size_t Settings::place_in(const std::vector<nlohmann::json>& allowed, const nlohmann::json& value,
                               const std::string& key) const {
  std::vector<std::string> names;
  names.reserve(allowed.size());
  for (const nlohmann::json& choice : allowed) names.push_back(choice.dump());
  const auto found = std::find(allowed.begin(), allowed.end(), value);
  insist(found != allowed.end(), key, fmt::format("only {} can be {}", listed(names, " or "), use_));
  return found - allowed.begin();
}

std::size_t Settings::one_of(const std::string& key, const std::vector<nlohmann::json>& allowed) const {
  return has(key) ? place_in(allowed, (*this)[key], key) : 0;
}

std::vector<std::size_t> Settings::each_one_of(const std::string& key, Index count,
                                               const std::vector<nlohmann::json>& allowed) const {
  const nlohmann::json& list = (*this)[key];
  insist(list.is_array() && std::ssize(list) == count, key, fmt::format("it must be a list of {}", count));
  std::vector<std::size_t> places;
  for (const nlohmann::json& value : list) places.push_back(place_in(allowed, value, key));
  return places;
}

Settings Settings::within(const std::string& key) const {
  insist(!has(key) || (*this)[key].is_object(), key, "it must be an object");
  Settings nested = *this;
  nested.prefix_ += key + ".";
  nested.values_ = has(key) ? (*this)[key] : nlohmann::json::object();
  return nested;
}

}  // namespace tacet::internal
