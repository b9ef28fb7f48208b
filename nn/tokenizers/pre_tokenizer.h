// Internal: cutting a text into chunks, roughly words. No byte pair reaches from one chunk into the next.
#pragma once

#include <vector>

#include "nn/tokenizers/split_pattern.h"

namespace tacet::internal {

inline constexpr std::string_view each_digit_regex = R"(\p{N})";
inline constexpr std::string_view digit_run_regex = R"(\p{N}+)";

/// Hugging Face's step of this name.
struct Split {
  std::string regex;
  std::string behavior =
      "Isolated";       // of a match; or Removed, Contiguous, MergedWithPrevious, MergedWithNext
  bool invert = false;  // what lies between the matches behaves so instead
};

/// The steps, in order. As it stands, it is GPT-2's.
struct Chunking {
  std::vector<Split> splits;  // each cuts the pieces of the one before
  bool prefix_space = false;  // a piece that does not start with a space gets one
  bool gpt2_split = true;     // GPT-2's pattern cuts last
};

class PreTokenizer {
 public:
  /// Throws if a split cannot be followed.
  explicit PreTokenizer(const Chunking& chunking);

  /// `text` is valid UTF-8, and not empty.
  using Visit = std::function<void(std::string_view)>;
  void for_each_chunk(std::string_view text, const Visit& visit) const { cut(text, 0, visit); }

  /// Whether any text that has `next` after `last`, which is not white space, can be cut there without
  /// changing its chunks.
  bool always_cuts(char32_t last, char next) const;

 private:
  enum class Behavior { isolated, removed, contiguous, merged_with_previous, merged_with_next };
  struct Step {
    SplitPattern pattern;
    Behavior behavior;
    bool invert;

    explicit Step(const Split& split);
    bool joins(bool last_matches, bool next_matches) const;
    void for_each_piece(std::string_view text, const Visit& visit) const;
  };

  void cut(std::string_view text, std::size_t step, const Visit& visit) const;

  std::vector<Step> steps_;
  std::size_t splits_;  // how many of them come before the prefix space
  bool prefix_space_;
  std::string word_regex_;  // the first pattern that does more than set digits apart, if it is a known one
};

}  // namespace tacet::internal
