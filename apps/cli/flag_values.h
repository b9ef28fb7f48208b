// From the words that follow a flag to its variable.
#pragma once

#include <charconv>

#include "apps/cli/command.h"

namespace tacet::apps {

/// `texts` has one word for each time that the flag was given. Throws if one does not fit the flag.
void store_values(const Flag& flag, const std::vector<std::string>& texts);

/// Throws if a comma in a list of numbers is plainly a decimal point or groups thousands, as in 0,001. For
/// numbers that are `seldom_whole`, it warns of 0,5 too.
void check_commas(const std::string& flag, const std::string& list, bool seldom_whole = false);

/// Empty unless the whole text is a number of this type.
template <class Number>
std::optional<Number> number_in(const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return value;
}

/// Throws, naming the flag, if the text is not a whole number.
Index whole_number(const std::string& flag, const std::string& text);

/// The value of --shard: a process's part of some numbered pieces of work.
struct Shard {
  Index index = 0, count = 1;

  /// From I/N.
  static Shard named(const std::string& text);
  bool has(Index piece) const { return piece % count == index; }
};

}  // namespace tacet::apps
