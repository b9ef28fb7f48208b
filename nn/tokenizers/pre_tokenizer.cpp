#include "nn/tokenizers/pre_tokenizer.h"

#include <algorithm>
#include <cctype>

#include "engine/check.h"

namespace tacet::internal {
namespace {

constexpr std::string_view gpt2_regex =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Llama 3 takes up to three digits at a time, and Qwen one.
std::string llama_regex(std::string_view digits) {
  return R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)" + std::string(digits) +
         R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
}

/// Empty if another pattern comes first: of that, nothing says how far a match may reach.
std::string known_word_regex(const std::vector<Split>& splits) {
  for (const Split& split : splits) {
    const std::string& regex = split.regex;
    const bool isolates = split.behavior == "Isolated";
    if (isolates && (regex == each_digit_regex || regex == digit_run_regex)) continue;
    const bool is_known = regex == gpt2_regex || regex == llama_regex(R"(\p{N}{1,3})") ||
                          regex == llama_regex(each_digit_regex);
    const bool keeps_matches = isolates || (split.behavior == "Removed" && split.invert);
    return is_known && keeps_matches ? regex : "";
  }
  return "";
}

}  // namespace

PreTokenizer::Step::Step(const Split& split) : pattern(split.regex), invert(split.invert) {
  const std::vector<std::string> names{"Isolated", "Removed", "Contiguous", "MergedWithPrevious",
                                       "MergedWithNext"};
  const auto name = std::find(names.begin(), names.end(), split.behavior);
  require(name != names.end(), "the behavior is not one of {}", listed(names));
  behavior = static_cast<Behavior>(name - names.begin());
}

bool PreTokenizer::Step::joins(bool last_matches, bool next_matches) const {
  if (behavior == Behavior::contiguous) return last_matches == next_matches;
  if (behavior == Behavior::merged_with_previous) return !last_matches && next_matches;
  if (behavior == Behavior::merged_with_next) return last_matches && !next_matches;
  return false;
}

void PreTokenizer::Step::for_each_piece(std::string_view text, const Visit& visit) const {
  std::string_view piece;  // it waits, because the next part may join it
  bool last_matches = false;
  pattern.for_each_part(text, [&](std::string_view part, bool found) {
    const bool matches = found != invert;
    if (matches && behavior == Behavior::removed) return;
    if (piece.empty()) {
      piece = part;
    } else if (joins(last_matches, matches)) {
      piece = {piece.data(), piece.size() + part.size()};
    } else {
      visit(piece);
      piece = part;
    }
    last_matches = matches;
  });
  if (!piece.empty()) visit(piece);
}

PreTokenizer::PreTokenizer(const Chunking& chunking)
    : splits_(chunking.splits.size()), prefix_space_(chunking.prefix_space) {
  constexpr std::size_t most_splits = 64;  // `cut` recurses
  require(splits_ <= most_splits, "it has more than {} splits", most_splits);
  std::vector<Split> splits = chunking.splits;
  if (chunking.gpt2_split) splits.push_back({std::string(gpt2_regex)});
  for (const Split& split : splits) steps_.emplace_back(split);
  word_regex_ = known_word_regex(splits);
}

void PreTokenizer::cut(std::string_view text, std::size_t step, const Visit& visit) const {
  if (prefix_space_ && step == splits_ && !text.starts_with(' '))
    return cut(" " + std::string(text), step, visit);
  if (step == steps_.size()) return visit(text);
  steps_[step].for_each_piece(text, [&](std::string_view piece) { cut(piece, step + 1, visit); });
}

bool PreTokenizer::always_cuts(char32_t last, char next) const {
  if (word_regex_.empty()) return false;
  if (next == ' ') return true;
  if (prefix_space_) return false;  // the rest would get a space of its own
  if (next == '\t') return true;
  // Under Llama's pattern, punctuation takes the line breaks after it.
  const bool ends_word = last < 0x80 && std::isalnum(static_cast<int>(last)) != 0;
  return next == '\n' && (word_regex_ == gpt2_regex || ends_word);
}

}  // namespace tacet::internal
