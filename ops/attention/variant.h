#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/shape.h"

namespace tacet {

class Variant;

namespace internal {
struct Base;
struct Part;
const Base& base_of(const Variant& variant);
/// Its base; its hand-written parts, in the catalogue's order; and its formula parts, in the name's.
std::vector<const Part*> parts_of(const Variant& variant);
/// Under the same name. If its base is a vector formula, `sm` takes that place.
Variant without_vector_formulas(Variant variant);
}  // namespace internal

/// The texts of formulas, by name.
using Formulas = std::map<std::string, std::string>;

/// Llama 3's way to stretch `rope` over a longer text. A pair that turns fewer than `low_frequency_factor`
/// times in `original_length` tokens is slowed by `factor`. One that turns more than `high_frequency_factor`
/// times keeps its speed, and those between get a blend.
struct RopeScaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  Index original_length = 8192;

  bool operator==(const RopeScaling&) const = default;
};

/// A kind of attention, by name: a base, parts joined by `_`, and options after `:`, as in `pn_fir_tau:p=8`.
/// `tacet list` prints them all.
class Variant {
 public:
  /// Throws, with the reason, if the name has no meaning.
  explicit Variant(std::string_view name);
  /// Its words may be among these, which come before those that are defined or bundled.
  Variant(std::string_view name, const Formulas& formulas);

  /// As it was typed.
  const std::string& name() const { return name_; }
  const std::string& base() const { return base_; }
  /// Whether `word` is the base or one of the parts.
  bool has(const std::string& word) const { return words_.contains(word); }

  /// An option's value, or its default.
  double number(const std::string& option) const;
  std::string word(const std::string& option) const;
  /// Whether the name sets this option; or sets it to this word.
  bool sets(const std::string& option) const {
    return numbers_.contains(option) || choices_.contains(option);
  }
  bool sets(const std::string& option, const std::string& word) const {
    return choices_.contains(option) && choices_.at(option) == word;
  }
  /// A copy with one option changed, under the same name.
  Variant with(const std::string& option, double value) const;
  Variant with(const std::string& option, const std::string& word) const;
  /// A copy as it is after `step` training steps: under the option `warm`, p is still on its way up.
  Variant at_step(Index step) const;
  /// A copy whose `rope` is stretched, under the same name.
  Variant with(const RopeScaling& scaling) const;
  const RopeScaling& rope_scaling() const { return rope_scaling_; }

  /// The tensors that `attend` needs beside q, k and v, for H query heads of width D.
  std::map<std::string, Shape> learned(Index heads, Index width) const;
  /// And those of formulas that differ from token to token: [B, H, Tk] for a number, [B, H, Tk, N] for a
  /// vector.
  std::set<std::string> token_values() const;

  /// The text of its base; empty for a hand-written one.
  const std::string& formula() const;
  /// The texts of all its words that are formulas.
  Formulas formulas() const;

 private:
  friend const internal::Base& internal::base_of(const Variant& variant);
  friend std::vector<const internal::Part*> internal::parts_of(const Variant& variant);
  friend Variant internal::without_vector_formulas(Variant variant);

  void add_word(const std::string& word, const Formulas& formulas);
  void add_option(const std::string& setting);

  std::string name_, base_;
  std::shared_ptr<const internal::Base> definition_;
  std::vector<std::shared_ptr<const internal::Base>> formula_parts_;
  std::set<std::string> words_;
  std::map<std::string, double> numbers_;
  std::map<std::string, std::string> choices_;
  RopeScaling rope_scaling_;
};

}  // namespace tacet
