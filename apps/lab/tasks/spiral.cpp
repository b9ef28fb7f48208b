#include "apps/lab/tasks/spiral.h"

#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace tacet::apps {
namespace {

constexpr double measurement_variance = 0.5;

using Eigen::Matrix2d;

Matrix2d diagonal(double value) { return value * Matrix2d::Identity(); }

/// The lower triangle L with L·Lᵀ equal to m.
Matrix2d cholesky(const Matrix2d& m) {
  const double root = std::sqrt(m(0, 0));
  return Matrix2d{{root, 0}, {m(1, 0) / root, std::sqrt(m(1, 1) - m(1, 0) * m(1, 0) / m(0, 0))}};
}

/// Ten Euler steps as one: x becomes move·x, plus noise of covariance `shake`.
struct SpiralLaw {
  Matrix2d move = diagonal(1), shake = diagonal(0);

  SpiralLaw() {
    constexpr double dt = 0.01;
    const Matrix2d euler = diagonal(1) + dt * Matrix2d{{0.9, -2}, {1, -1.1}};
    for (int step = 0; step < 10; ++step) {
      move = euler * move;
      shake = euler * shake * euler.transpose() + diagonal(dt * 0.3);
    }
  }
};

Point normal_point(Random& random) { return {random.normal(), random.normal()}; }

}  // namespace

Spiral::Spiral(Random& random, const internal::TaskSettings& options) : shown(length - 1) {
  const SpiralLaw law;
  const Matrix2d root = cholesky(law.shake);
  const double angle = 2 * std::numbers::pi * random.uniform(), radius = 17 + 6 * random.uniform();
  Point x{radius * std::cos(angle), radius * std::sin(angle)};
  for (Index t = 0; t < length; ++t) {
    const double noise = std::sqrt(measurement_variance) * (random.uniform() < options.outliers ? 10 : 1);
    states.push_back(x);
    measurements.emplace_back(x + noise * normal_point(random));
    x = law.move * x + root * normal_point(random);
  }
  std::iota(shown.begin(), shown.end(), 0);
  if (!options.irregular) return;
  shown = random.permutation(length - 1);
  shown.resize(shown.size() / 2);
  std::sort(shown.begin(), shown.end());
}

std::vector<Point> Spiral::kalman_predictions() const {
  const SpiralLaw law;
  Point mean = Point::Zero();
  Matrix2d spread = diagonal(200);
  std::vector<Point> predictions;
  for (Index t = 0; predictions.size() < shown.size(); ++t) {
    const bool measured = shown[predictions.size()] == t;
    if (measured) {
      const Matrix2d gain = spread * (spread + diagonal(measurement_variance)).inverse();
      mean += gain * (measurements[t] - mean);
      spread -= gain * spread;
    }
    mean = law.move * mean;
    spread = law.move * spread * law.move.transpose() + law.shake;
    if (measured) predictions.push_back(mean);
  }
  return predictions;
}

std::vector<Point> Spiral::last_measurements_advanced() const {
  const SpiralLaw law;
  std::vector<Point> predictions;
  predictions.reserve(shown.size());
  for (const Index t : shown) predictions.emplace_back(law.move * measurements[t]);
  return predictions;
}

double Spiral::error_of(const std::vector<Point>& predictions) const {
  double total = 0;
  for (std::size_t i = 0; i < shown.size(); ++i)
    total += (predictions[i] - states[shown[i] + 1]).squaredNorm();
  return total / static_cast<double>(shown.size());
}

}  // namespace tacet::apps
