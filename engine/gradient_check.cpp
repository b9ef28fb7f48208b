#include "engine/gradient_check.h"

#include <cmath>
#include <numeric>

#include "engine/check.h"
#include "engine/random.h"
#include "engine/tape.h"

namespace tacet {
namespace {

double inner_product(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// How far `claimed` is from the slope of `score` as x moves along `direction`.
double slope_error(const std::function<double()>& score, const Tensor& x,
                   const std::vector<double>& direction, double claimed, double floor) {
  const std::vector<double> start = x.values();
  const auto score_at = [&](double distance) {
    std::vector<double> moved = start;
    for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += distance * direction[i];
    x.assign(Tensor::from(moved, x.shape()));
    return score();
  };
  // A long step may cross a kink and a short one drowns in rounding, but a wrong gradient fails at every
  // step.
  double best = HUGE_VAL;
  for (const double step : {1e-5, 1e-6, 1e-7}) {
    const double measured = (score_at(step) - score_at(-step)) / (2 * step);
    best = std::fmin(best, std::abs(measured - claimed) / (std::abs(measured) + floor));
    if (best < 1e-7) break;
  }
  x.assign(Tensor::from(start, x.shape()));
  return best;
}

}  // namespace

double gradient_error(const std::function<Tensor()>& function, const std::vector<Tensor>& variables,
                      int directions, std::uint64_t seed) {
  for (const Tensor& x : variables) {
    require(is_tracked(x) && x.dtype() == DType::f64, "gradient_error: needs f64 tensors from `variable`");
    clear_gradient(x);
  }
  Random random = Random(seed).fork("gradient check");
  const Tensor result = function(), upstream = random.normal(result.shape(), 1, DType::f64);
  if (is_tracked(result)) backward(result, upstream);

  const NoRecording quiet;
  const auto score = [&, weights = upstream.values()] { return inner_product(function().values(), weights); };
  double worst = 0;
  for (const Tensor& x : variables) {
    const std::vector<double> claimed = gradient(x) ? gradient(x).values() : std::vector<double>(x.count());
    const double floor = 1e-2 + std::sqrt(inner_product(claimed, claimed) /
                                          static_cast<double>(x.count()));  // a typical slope
    for (Index n = 0; n < std::min<Index>(directions, x.count()); ++n) {
      std::vector<double> direction(x.count());
      direction[n] = 1;
      if (x.count() > directions)
        direction = random.normal(x.shape(), 1 / std::sqrt(x.count()), DType::f64).values();
      worst = std::max(worst, slope_error(score, x, direction, inner_product(claimed, direction), floor));
    }
    clear_gradient(x);
  }
  return worst;
}

}  // namespace tacet
