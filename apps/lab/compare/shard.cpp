#include "apps/lab/compare/shard.h"

#include <charconv>

#include "engine/check.h"

namespace tacet::apps {

/// Slurm's arrays usually count from 0 and GNU parallel from 1, so share N is share 0.
Shard Shard::named(const std::string& text) {
  std::vector<Index> numbers;
  for (const std::string& piece : split(text, '/')) {
    Index& number = numbers.emplace_back(-1);
    const char* end = piece.data() + piece.size();
    if (std::from_chars(piece.data(), end, number).ptr != end) number = -1;
  }
  require(numbers.size() == 2 && numbers[0] >= 0 && numbers[0] <= numbers[1] && numbers[1] >= 1,
          "--shard needs I/N with I from 0 to N−1, or from 1 to N, as in 2/4; not '{}'", text);
  return {numbers[0] % numbers[1], numbers[1]};
}

}  // namespace tacet::apps
