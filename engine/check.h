// Internal: raising an Error, and the handling of names that its messages need.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

#include "engine/advice.h"
#include "engine/error.h"
#include "engine/shape.h"

namespace tacet {

template <class... Values>
[[noreturn]] void fail(fmt::format_string<const Values&...> format, const Values&... values) {
  throw Error(fmt::vformat(format, fmt::make_format_args(values...)));
}

template <class... Values>
void require(bool holds, fmt::format_string<const Values&...> format, const Values&... values) {
  if (!holds) fail<Values...>(format, values...);
}

/// The name in `known` of which `typed` is probably a slip or a beginning. Empty if none is near.
std::string nearest(std::string_view typed, const std::vector<std::string>& known);
/// "; did you mean 'x'?" for that name, or else just ";".
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known);

/// "a, b, c"
std::string listed(const std::vector<std::string>& names, std::string_view separator = ", ");

/// The pieces between separators, empty ones included.
std::vector<std::string> split(std::string_view text, char separator);

/// In a table of things with a `name`. Null if there is none of that name.
template <class Entries>
const typename Entries::value_type* find_entry(const Entries& entries, std::string_view name) {
  for (const auto& entry : entries) {
    if (entry.name == name) return &entry;
  }
  return nullptr;
}

template <class Entries>
std::vector<std::string> names_of(const Entries& entries) {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const auto& entry : entries) names.push_back(entry.name);
  return names;
}

/// Lets fmt print any type that has a `to_string`.
template <class Type>
struct FormatByName : fmt::formatter<fmt::string_view> {
  auto format(const Type& value, fmt::format_context& context) const {
    auto out = context.out();
    for (const char letter : to_string(value)) *out++ = letter;  // clang cannot link fmt 9's format_to
    return out;
  }
};

}  // namespace tacet

// clang-format off
template <> struct fmt::formatter<tacet::Shape> : tacet::FormatByName<tacet::Shape> {};
template <> struct fmt::formatter<tacet::DType> : tacet::FormatByName<tacet::DType> {};
template <> struct fmt::formatter<tacet::Device> : tacet::FormatByName<tacet::Device> {};
// clang-format on
