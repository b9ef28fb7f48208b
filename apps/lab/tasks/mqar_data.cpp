#include "apps/lab/tasks/mqar_data.h"

#include <algorithm>
#include <cmath>

#include "engine/check.h"
#include "ops/tokens.h"

namespace tacet::apps {
namespace {

/// `count` different numbers, each from `draw` until it is new.
std::vector<Index> distinct_draws(Index count, const auto& draw) {
  std::vector<Index> found;
  while (std::ssize(found) < count) {
    const Index number = draw();
    if (std::ranges::count(found, number) == 0) found.push_back(number);
  }
  return found;
}

/// The running sums of (g + 1)^−0.99, for each gap g.
std::vector<double> gap_weights(Index gaps) {
  std::vector<double> sums(gaps);
  double total = 0;
  for (Index gap = 0; gap < gaps; ++gap) sums[gap] = total += std::pow(static_cast<double>(gap + 1), -0.99);
  return sums;
}

}  // namespace

void MqarSizes::check() const {
  require(pairs >= 1 && pairs <= length / 4, "--pairs must be from 1 to a quarter of the length {}, not {}",
          length, pairs);
  require(vocabulary / 2 - 1 >= 2 * pairs,
          "{} pairs, and as many absent keys, need a --vocabulary of {} or more", pairs, 4 * pairs + 2);
  require(absent >= 0 && absent < 1, "--absent is a share, at least 0 and below 1, not {}", absent);
}

Batch mqar_batch(const MqarSizes& sizes, Random& random, Index count) {
  const Index pairs = sizes.pairs;
  const Index first_value = sizes.vocabulary / 2;
  const std::vector<double> sums = gap_weights((sizes.length - 2 * pairs) / 2);
  const auto draw_key = [&] { return 1 + random.below(first_value - 1); };
  const auto draw_value = [&] { return first_value + random.below(sizes.vocabulary - first_value); };
  const auto draw_gap = [&] {
    return std::ranges::lower_bound(sums, random.uniform() * sums.back()) - sums.begin();
  };

  std::vector<Index> ids(count * sizes.length, mqar_nothing);
  std::vector<Index> targets(ids.size(), null_token);
  for (Index start = 0; start < std::ssize(ids); start += sizes.length) {
    const std::vector<Index> keys = distinct_draws(2 * pairs, draw_key);  // the second half are absent
    const std::vector<Index> values = distinct_draws(pairs, draw_value);
    const std::vector<Index> gaps = distinct_draws(pairs, draw_gap);
    for (Index pair = 0; pair < pairs; ++pair) {
      ids[start + 2 * pair] = keys[pair];
      ids[start + 2 * pair + 1] = values[pair];
      const Index asked_at = start + 2 * pairs + 2 * gaps[pair];
      const bool is_absent = random.uniform() < sizes.absent;
      ids[asked_at] = keys[is_absent ? pairs + pair : pair];
      targets[asked_at] = is_absent ? mqar_nothing : values[pair];
    }
  }
  const auto as_tensor = [&](const std::vector<Index>& all) {
    return Tensor::from(all, {count, sizes.length}).copy(DType::i32, Device::cpu);
  };
  return {as_tensor(ids), as_tensor(targets)};
}

}  // namespace tacet::apps
