// The system that `track` follows: a noisy spiral in the plane, and the Kalman filter that knows its law.
#pragma once

#include <Eigen/Core>

#include "engine/random.h"
#include "nn/runs/run_config.h"

namespace tacet::apps {

using Point = Eigen::Vector2d;

/// dx = A·x·dt + noise with A = [[0.9, −2], [1, −1.1]], by Euler steps of 0.01; every tenth state is
/// measured.
struct Spiral {
  static constexpr Index length = 101;

  std::vector<Point> states, measurements;
  /// The times, in order, whose measurements a model is shown. From each it predicts one unit ahead.
  std::vector<Index> shown;

  Spiral(Random& random, const internal::TaskSettings& options);

  /// These give one prediction for each time shown. The filter does not know about outliers.
  std::vector<Point> kalman_predictions() const;
  std::vector<Point> last_measurements_advanced() const;

  /// The mean squared distance from the true states.
  double error_of(const std::vector<Point>& predictions) const;
};

}  // namespace tacet::apps
