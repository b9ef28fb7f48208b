// The data of the three tasks in which one query reads a sequence of tokens.
#pragma once

#include "engine/random.h"

namespace tacet::apps {

using TaskIds = std::vector<std::int32_t>;

/// `tokens` is [count, length]; the rest have one entry, or one row, for each sequence.
struct Puzzles {
  Index count, length;
  TaskIds tokens, asked, answers;
  TaskIds free_slots;  // recall: [count, recall_free_slots], in random order
  TaskIds defaults;    // abstain: the answer if the asked key is absent
};

inline constexpr Index recall_vocabulary = 48, recall_first_value = 9, recall_classes = 8,
                       recall_free_slots = 11;
inline constexpr Index decoy_vocabulary = 24, abstain_vocabulary = 24, abstain_classes = 8;

/// Three keys (1…8), each followed by a value (9…16), among filler. The answer is the asked key's value − 9.
Puzzles recall_puzzles(Random& random, Index count);

/// A key (1…5), then key + 5, which is the answer, then noise. The last token, `decoy_vocabulary`, is the
/// learned query, and is what is asked.
Puzzles decoy_puzzles(Random& random, Index count);

/// Three keys (0…7), each followed by 8 + its value, among filler that is 16 + one of those values. The asked
/// key is among them with probability `answerable`.
Puzzles abstain_puzzles(Random& random, Index count, double answerable);

}  // namespace tacet::apps
