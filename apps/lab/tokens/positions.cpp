#include "apps/lab/tokens/positions.h"

#include <nlohmann/json.hpp>

#include "kernels/math/number.h"

namespace tacet::apps {

Json loss_by_position(const Score& score) {
  const Index length = std::ssize(score.places);
  const Index stretch = kernels::ceil_div(length, 32);
  Json found{{"position", Json::array()}, {"loss", Json::array()}};
  for (Index first = 0; first < length; first += stretch) {
    const Index end = std::min(first + stretch, length);
    Score::Place total;
    for (Index place = first; place < end; ++place) {
      total.loss_sum += score.places[place].loss_sum;
      total.tokens += score.places[place].tokens;
    }
    if (total.tokens == 0) continue;
    found["position"].push_back(static_cast<double>(first + end - 1) / 2);
    found["loss"].push_back(total.loss_sum / static_cast<double>(total.tokens));
  }
  return found;
}

}  // namespace tacet::apps
