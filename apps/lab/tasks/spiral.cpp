#include "apps/lab/tasks/spiral.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace tacet::apps {
namespace {

constexpr double measurement_variance = 0.5;

/// [[a, b], [c, d]]
struct Matrix2 {
  double a, b, c, d;

  static Matrix2 diagonal(double value) { return {value, 0, 0, value}; }
  Matrix2 transposed() const { return {a, c, b, d}; }
  Matrix2 inverse() const { return diagonal(1 / (a * d - b * c)) * Matrix2{d, -b, -c, a}; }
  /// The lower triangle L with L·Lᵀ equal to this matrix.
  Matrix2 cholesky() const { return {std::sqrt(a), 0, c / std::sqrt(a), std::sqrt(d - c * c / a)}; }

  Matrix2 operator+(const Matrix2& m) const { return {a + m.a, b + m.b, c + m.c, d + m.d}; }
  Matrix2 operator-(const Matrix2& m) const { return {a - m.a, b - m.b, c - m.c, d - m.d}; }
  Matrix2 operator*(const Matrix2& m) const {
    return {a * m.a + b * m.c, a * m.b + b * m.d, c * m.a + d * m.c, c * m.b + d * m.d};
  }
  /// This matrix times x, plus `offset`.
  Point apply(const Point& x, const Point& offset = {}) const {
    return {a * x[0] + b * x[1] + offset[0], c * x[0] + d * x[1] + offset[1]};
  }
};

/// Ten Euler steps as one: x becomes move·x, plus noise of covariance `shake`.
struct SpiralLaw {
  Matrix2 move = Matrix2::diagonal(1), shake = Matrix2::diagonal(0);

  SpiralLaw() {
    const Matrix2 dt = Matrix2::diagonal(0.01), euler = Matrix2::diagonal(1) + dt * Matrix2{0.9, -2, 1, -1.1};
    for (int step = 0; step < 10; ++step) {
      move = euler * move;
      shake = euler * shake * euler.transposed() + dt * Matrix2::diagonal(0.3);
    }
  }
};

Point normal_point(Random& random) { return {random.normal(), random.normal()}; }

}  // namespace

Spiral::Spiral(Random& random, const internal::TaskSettings& options) : shown(length - 1) {
  const SpiralLaw law;
  const Matrix2 root = law.shake.cholesky();
  const double angle = 2 * std::numbers::pi * random.uniform(), radius = 17 + 6 * random.uniform();
  Point x{radius * std::cos(angle), radius * std::sin(angle)};
  for (Index t = 0; t < length; ++t) {
    const double noise = std::sqrt(measurement_variance) * (random.uniform() < options.outliers ? 10 : 1);
    states.push_back(x);
    measurements.push_back(Matrix2::diagonal(noise).apply(normal_point(random), x));
    x = root.apply(normal_point(random), law.move.apply(x));
  }
  std::iota(shown.begin(), shown.end(), 0);
  if (!options.irregular) return;
  shown = random.permutation(length - 1);
  shown.resize(shown.size() / 2);
  std::sort(shown.begin(), shown.end());
}

std::vector<Point> Spiral::kalman_predictions() const {
  const SpiralLaw law;
  Point mean{};
  Matrix2 spread = Matrix2::diagonal(200);
  std::vector<Point> predictions;
  for (Index t = 0; predictions.size() < shown.size(); ++t) {
    const bool measured = shown[predictions.size()] == t;
    if (measured) {
      const Matrix2 gain = spread * (spread + Matrix2::diagonal(measurement_variance)).inverse();
      mean = gain.apply({measurements[t][0] - mean[0], measurements[t][1] - mean[1]}, mean);
      spread = spread - gain * spread;
    }
    mean = law.move.apply(mean);
    spread = law.move * spread * law.move.transposed() + law.shake;
    if (measured) predictions.push_back(mean);
  }
  return predictions;
}

std::vector<Point> Spiral::last_measurements_advanced() const {
  const SpiralLaw law;
  std::vector<Point> predictions;
  predictions.reserve(shown.size());
  for (const Index t : shown) predictions.push_back(law.move.apply(measurements[t]));
  return predictions;
}

double Spiral::error_of(const std::vector<Point>& predictions) const {
  double total = 0;
  for (std::size_t i = 0; i < shown.size(); ++i) {
    const Point& truth = states[shown[i] + 1];
    total += std::pow(predictions[i][0] - truth[0], 2) + std::pow(predictions[i][1] - truth[1], 2);
  }
  return total / static_cast<double>(shown.size());
}

}  // namespace tacet::apps
