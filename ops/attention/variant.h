#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "engine/shape.h"

namespace tacet {

/// A kind of attention, by name: a base, parts joined by `_`, and options after `:`, as in `pn_fir_tau:p=8`.
/// `tacet list` prints them all.
class Variant {
 public:
  /// Throws, with the reason, if the name has no meaning.
  explicit Variant(std::string_view name);

  /// As it was typed.
  const std::string& name() const { return name_; }
  const std::string& base() const { return base_; }
  /// Whether `word` is the base or one of the parts.
  bool has(const std::string& word) const { return words_.contains(word); }

  /// An option's value, or its default.
  double number(const std::string& option) const;
  std::string word(const std::string& option) const;
  /// A copy with one numeric option changed, under the same name.
  Variant with(const std::string& option, double value) const;

  /// The tensors that `attend` needs beside q, k and v, for H query heads of width D.
  std::map<std::string, Shape> learned(Index heads, Index width) const;

 private:
  void add_word(const std::string& word);
  void add_option(const std::string& setting);

  std::string name_, base_;
  std::set<std::string> words_;
  std::map<std::string, double> numbers_;
  std::map<std::string, std::string> choices_;
};

}  // namespace tacet
