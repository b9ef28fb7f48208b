// A short, seeded pass over the fuzz targets that needs no special compiler.
#include <catch2/catch.hpp>

#include "engine/random.h"
#include "tests/fuzz/targets.h"

namespace tacet::testing {
namespace {

void mutate_bytes(std::string& bytes, Random& random) {
  const std::vector<std::string> nasty{"-1",         "0",       "99999999999999999999",
                                       "4294967296", "1e999",   "nan",
                                       "null",       "[]",      "{}",
                                       "\"\"",       "\\ud800", "\xFF",
                                       "\xE2\x82",   "\r",      " ",
                                       ":",          "_",       "="};
  const auto below = [&](std::size_t bound) {
    return static_cast<std::size_t>(random.below(static_cast<Index>(bound)));
  };
  const std::size_t place = below(bytes.size() + 1), span = 1 + below(4), kind = below(10);
  if (kind == 0) {
    bytes.resize(place);
  } else if (kind == 1) {
    bytes.erase(place, span);
  } else if (kind == 2) {
    bytes.insert(place, bytes.substr(below(bytes.size() + 1), 4 * span));
  } else if (kind < 5) {
    bytes.replace(place, 1, 1, static_cast<char>(below(256)));
  } else if (kind < 7) {
    bytes.replace(place, span - 1, nasty[below(nasty.size())]);
  } else if (const std::size_t digit = bytes.find_first_of("0123456789", place); digit != std::string::npos) {
    // Changing only a number gets past the syntax, to the checks behind it.
    bytes.replace(digit, 1, kind == 7 ? nasty[below(nasty.size())] : std::to_string(below(10)));
  }
}

}  // namespace

TEST_CASE("every parser accepts or refuses mutated input, and does nothing worse", "[fuzz]") {
  constexpr Index rounds = 300;
  const TempFolder folder;
  for (const fuzz::Target& target : fuzz::targets()) {
    INFO(target.name);
    for (const std::string& seed : target.seeds) CHECK(target.accepts(folder, seed));
    Index accepted = 0;
    for (Index round = 0; round < rounds; ++round) {
      Random random = Random(0).fork(target.name).fork(round);
      std::string bytes = target.seeds[round % target.seeds.size()];
      for (Index edits = 1 + random.below(3); edits > 0; --edits) mutate_bytes(bytes, random);
      INFO("round " << round);
      accepted += target.accepts(folder, bytes) ? 1 : 0;
    }
    CHECK(accepted > 0);
    CHECK(accepted < rounds);
  }
}

}  // namespace tacet::testing
