#include "ops/attention/variant.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "engine/check.h"
#include "ops/attention/core/catalogue.h"

namespace tacet {
namespace {

using internal::base_entries;
using internal::find_entry;
using internal::names_of;
using internal::option_entries;
using internal::OptionEntry;
using internal::part_entries;

/// Two bases may each have an option of one name, so the variant's own comes first.
const OptionEntry* option_of(const Variant& variant, const std::string& name, bool owned_only) {
  for (const OptionEntry& option : option_entries()) {
    const auto present = [&](const std::string& owner) { return variant.has(owner); };
    if (option.name == name && std::any_of(option.owners.begin(), option.owners.end(), present))
      return &option;
  }
  const OptionEntry* any = find_entry(option_entries(), name);
  if (any == nullptr)
    fail("attention '{}': unknown option '{}'; did you mean '{}'?", variant.name(), name,
         nearest(name, names_of(option_entries())));
  return owned_only ? nullptr : any;
}

/// The name with each word replaced by the nearest that exists.
std::string nearest_variant(std::string typed) {
  std::replace(typed.begin(), typed.end(), '-', '_');
  const std::vector<std::string> words = split(typed, '_');
  std::vector<std::string> mended{words[0] == "softmax" ? "sm" : nearest(words[0], names_of(base_entries()))};
  if (find_entry(part_entries(), words[0]) != nullptr) mended = {"sm", words[0]};
  for (std::size_t i = 1; i < words.size(); ++i)
    mended.push_back(nearest(words[i], names_of(part_entries())));
  return listed(mended, "_");
}

}  // namespace

Variant::Variant(std::string_view name) : name_(name) {
  const std::vector<std::string> pieces = split(name, ':'), words = split(pieces[0], '_');
  require(name.find(',') == std::string_view::npos,
          "'{}' is a list, where one attention is needed; `tacet compare` takes several", name);
  const std::string mended = nearest_variant(pieces[0]);
  require(mended == pieces[0], "unknown attention '{}'; did you mean '{}'? (`tacet list` shows them all)",
          pieces[0], mended);
  base_ = words[0];
  words_.insert(base_);
  for (std::size_t i = 1; i < words.size(); ++i) add_word(words[i]);
  for (std::size_t i = 1; i < pieces.size(); ++i) add_option(pieces[i]);
}

void Variant::add_word(const std::string& word) {
  require(!has(word), "attention '{}' names '{}' twice; drop one", name_, word);
  require(base_ != "afa" || word == "fir" || word == "xsa",
          "attention '{}': afa has its own scores and positions, so it takes only the parts fir and xsa; "
          "drop '{}'",
          name_, word);
  for (const internal::PartEntry& other : part_entries()) {
    require(!(other.is_filter && has(other.name) && find_entry(part_entries(), word)->is_filter),
            "attention '{}' has two filters along time; keep '{}' or '{}'", name_, other.name, word);
  }
  if (word == "o" && !find_entry(base_entries(), base_)->takes_presence) {
    std::vector<std::string> able;
    for (const internal::BaseEntry& base : base_entries()) {
      if (base.takes_presence) able.push_back(base.name);
    }
    fail("attention '{}': presence is not defined for {}; 'o' goes with {}", name_, base_, listed(able));
  }
  words_.insert(word);
}

void Variant::add_option(const std::string& setting) {
  const std::size_t sign = setting.find('=');
  require(sign != std::string::npos, "attention '{}': write the option '{}' as name=value", name_, setting);
  const std::string key = setting.substr(0, sign), text = setting.substr(sign + 1);
  const OptionEntry* option = option_of(*this, key, true);
  if (option == nullptr) {
    fail("attention '{}': the option '{}' has a meaning only with {}; drop it", name_, key,
         listed(option_of(*this, key, false)->owners));
  }
  require(!numbers_.contains(key) && !choices_.contains(key), "attention '{}' sets '{}' twice; drop one",
          name_, key);
  if (!option->choices.empty()) {
    require(std::count(option->choices.begin(), option->choices.end(), text) > 0,
            "attention '{}': {} must be one of {}", name_, key, listed(option->choices));
    choices_[key] = text;
    return;
  }
  double value = 0;
  const auto read = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool fits =
      value >= option->low && value <= option->high && (!option->whole || value == std::floor(value));
  require(read.ec == std::errc() && read.ptr == text.data() + text.size() && fits,
          "attention '{}': {} must be a {}number from {:g} to {:g}", name_, key,
          option->whole ? "whole " : "", option->low, option->high);
  numbers_[key] = value;
}

double Variant::number(const std::string& option) const {
  if (numbers_.contains(option)) return numbers_.at(option);
  const OptionEntry& entry = *option_of(*this, option, false);
  require(entry.choices.empty(), "Variant::number: the option '{}' is a word; use Variant::word", option);
  return entry.preset;
}

std::string Variant::word(const std::string& option) const {
  if (choices_.contains(option)) return choices_.at(option);
  const OptionEntry& entry = *option_of(*this, option, false);
  require(!entry.choices.empty(), "Variant::word: the option '{}' is a number; use Variant::number", option);
  return entry.choices[0];
}

Variant Variant::with(const std::string& option, double value) const {
  Variant changed = *this;
  changed.numbers_.erase(option);
  changed.add_option(fmt::format("{}={}", option, value));
  return changed;
}

std::map<std::string, Shape> Variant::learned(Index heads, Index width) const {
  std::map<std::string, Shape> shapes;
  const Shape each{word("per") == "head" ? heads : 1};
  if (const std::string& own = find_entry(base_entries(), base_)->learned; !own.empty()) shapes[own] = each;
  if (has("tau")) shapes["tau"] = each;
  if (has("morlet")) shapes["width"] = {heads};
  if (has("fourier") && (word("shape") == "gauss" || word("shape") == "hat"))
    shapes["centre"] = {heads, static_cast<Index>(number("scales"))};
  if (word("strength") == "learned") shapes["strength"] = {heads};
  if (has("afa")) {
    const std::string form = word("form");
    const Shape noise = form == "tensor"   ? Shape{heads, width / 2}
                        : form == "radial" ? Shape{heads, 2}
                                           : Shape{heads};
    shapes.insert({{"mu", form == "tensor" ? noise : Shape{heads}},
                   {"process", noise},
                   {"key_noise", noise},
                   {"query_noise", noise},
                   {"nu", {heads}},
                   {"beta", {heads}},
                   {"omega", {heads, width / 2}}});
    if (word("output") == "predict") shapes["mix"] = {heads};
  }
  return shapes;
}

}  // namespace tacet
