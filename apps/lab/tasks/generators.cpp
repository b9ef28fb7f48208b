#include "apps/lab/tasks/generators.h"

#include <algorithm>
#include <cstdlib>

namespace tacet::apps {
namespace {

constexpr int pairs_in_puzzle = 3;

void push_id(TaskIds& ids, Index id) { ids.push_back(static_cast<std::int32_t>(id)); }

void add_puzzle(Puzzles& puzzles, const std::vector<Index>& tokens, Index asked, Index answer) {
  for (const Index token : tokens) push_id(puzzles.tokens, token);
  push_id(puzzles.asked, asked);
  push_id(puzzles.answers, answer);
}

/// Places in 2…38, at least 3 apart.
std::vector<Index> spaced_places(Random& random) {
  std::vector<Index> places;
  while (places.size() < pairs_in_puzzle) {
    const Index place = 2 + random.below(37);
    if (std::all_of(places.begin(), places.end(), [&](Index other) { return std::abs(other - place) >= 3; }))
      places.push_back(place);
  }
  return places;
}

}  // namespace

Puzzles recall_puzzles(Random& random, Index count) {
  Puzzles puzzles{count, 48};
  std::vector<Index> tokens(puzzles.length);
  const auto place_of = [](Index slot) { return 4 + 3 * slot; };
  for (Index n = 0; n < count; ++n) {
    for (Index& token : tokens) token = 17 + random.below(recall_vocabulary - 17);
    const std::vector<Index> slots = random.permutation(pairs_in_puzzle + recall_free_slots);
    const std::vector<Index> keys = random.permutation(8);
    for (int pair = 0; pair < pairs_in_puzzle; ++pair) {
      tokens[place_of(slots[pair])] = 1 + keys[pair];
      tokens[place_of(slots[pair]) + 1] = recall_first_value + random.below(recall_classes);
    }
    for (Index i = 0; i < recall_free_slots; ++i)
      push_id(puzzles.free_slots, place_of(slots[pairs_in_puzzle + i]));
    add_puzzle(puzzles, tokens, 1 + keys[0], tokens[place_of(slots[0]) + 1] - recall_first_value);
  }
  return puzzles;
}

Puzzles decoy_puzzles(Random& random, Index count) {
  Puzzles puzzles{count, 15};
  std::vector<Index> tokens(puzzles.length);
  for (Index n = 0; n < count; ++n) {
    for (Index& token : tokens) token = 1 + random.below(decoy_vocabulary - 1);
    tokens[0] = 1 + random.below(5);
    tokens[1] = tokens[0] + 5;
    tokens.back() = decoy_vocabulary;
    add_puzzle(puzzles, tokens, tokens.back(), tokens[1]);
  }
  return puzzles;
}

Puzzles abstain_puzzles(Random& random, Index count, double answerable) {
  Puzzles puzzles{count, 47};
  std::vector<Index> tokens(puzzles.length);
  for (Index n = 0; n < count; ++n) {
    // The first three keys and values go into the sequence; the fourth are an absent key and the default.
    const std::vector<Index> keys = random.permutation(8), values = random.permutation(abstain_classes);
    for (Index& token : tokens) token = 16 + values[random.below(pairs_in_puzzle)];
    const std::vector<Index> places = spaced_places(random);
    for (int pair = 0; pair < pairs_in_puzzle; ++pair) {
      tokens[places[pair]] = keys[pair];
      tokens[places[pair] + 1] = 8 + values[pair];
    }
    const int asked = random.uniform() < answerable ? 0 : pairs_in_puzzle;
    add_puzzle(puzzles, tokens, keys[asked], values[asked]);
    push_id(puzzles.defaults, values[pairs_in_puzzle]);
  }
  return puzzles;
}

}  // namespace tacet::apps
