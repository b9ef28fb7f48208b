#include "apps/cli/flag_values.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "engine/check.h"

namespace tacet::apps {
namespace {

template <class Number>
Number parse_number(const std::string& flag, const std::string& text) {
  const std::optional<Number> value = number_in<Number>(text);
  require(value && std::isfinite(static_cast<double>(*value)), "{} needs a {}, not '{}'", flag,
          std::is_integral_v<Number> ? "whole number" : "number", text);
  return value.value_or(0);
}

void read_flag(const Flag& flag, const std::string& text, std::string& value) {
  require(flag.choices.empty() || std::count(flag.choices.begin(), flag.choices.end(), text) > 0,
          "{} cannot be '{}'; choose from {}", flag.name, text, listed(flag.choices));
  value = text;
}

template <class Number>
void read_flag(const Flag& flag, const std::string& text, Number& value) {
  value = parse_number<Number>(flag.name, text);
}

template <class Value>
void read_flag(const Flag& flag, const std::string& text, std::optional<Value>& value) {
  read_flag(flag, text, value.emplace());
}

template <class Value>
void read_flag(const Flag& flag, const std::string& text, std::vector<Value>& values) {
  if constexpr (std::is_arithmetic_v<Value>) {
    check_commas(flag.name, text, flag.name == "--lr");
    values.clear();
  }
  for (const std::string& piece : split(text, ',')) read_flag(flag, piece, values.emplace_back());
}

void read_flag(const Flag& flag, const std::string& text, Repeated& all) {
  const bool is_path = flag.name == "--data" || flag.name == "--valid" || flag.name == "--test";
  require(!text.empty(), "{} needs a {}", flag.name, is_path ? "path" : "value");
  all.values.push_back(text);
}

}  // namespace

void store_values(const Flag& flag, const std::vector<std::string>& texts) {
  const auto store = [&]<class Value>(Value* value) {
    if constexpr (std::is_same_v<Value, bool>) {
      *value = true;
    } else if constexpr (std::is_same_v<Value, Repeated> || std::is_same_v<Value, Words>) {
      *value = {};
      for (const std::string& text : texts) read_flag(flag, text, *value);
    } else {
      read_flag(flag, texts.back(), *value);
      if (std::ranges::count(texts, texts.back()) < std::ssize(texts))
        warn_unless_refused(
            fmt::format("{} is given more than once; the last, '{}', counts", flag.name, texts.back()));
    }
  };
  std::visit(store, flag.value);
}

Index whole_number(const std::string& flag, const std::string& text) {
  return parse_number<Index>(flag, text);
}

void check_commas(const std::string& flag, const std::string& list, bool seldom_whole) {
  const auto is_digit = [&](std::size_t place) {
    return place < list.size() && std::isdigit(static_cast<unsigned char>(list[place])) != 0;
  };
  for (std::size_t comma = 1; comma < list.size(); ++comma) {
    if (list[comma] != ',' || !is_digit(comma - 1) || !is_digit(comma + 1)) continue;
    require(list[comma + 1] != '0' || !is_digit(comma + 2),
            "{} {}: a comma separates the values of a list; write a decimal point, as in 0.001, and no "
            "thousands separator",
            flag, list);
  }
  const std::vector<std::string> values = split(list, ',');
  if (seldom_whole && values.size() > 1 && values[0].find_first_of(".eE") == std::string::npos &&
      values[1].find('.') == std::string::npos)
    warn_unless_refused(fmt::format("{} {} is read as the list {}; a decimal number needs a point", flag,
                                    list, listed(values, " and ")));
}

/// Slurm's arrays usually count from 0 and GNU parallel from 1, so share N is share 0.
Shard Shard::named(const std::string& text) {
  std::vector<Index> numbers;
  for (const std::string& piece : split(text, '/')) numbers.push_back(number_in<Index>(piece).value_or(-1));
  require(numbers.size() == 2 && numbers[0] >= 0 && numbers[0] <= numbers[1] && numbers[1] >= 1,
          "--shard needs I/N with I from 0 to N−1, or from 1 to N, as in 2/4; not '{}'", text);
  return {numbers[0] % numbers[1], numbers[1]};
}

}  // namespace tacet::apps
