#include "apps/lab/compare/statistics.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace tacet::apps {
namespace {

/// P(|T| < √degrees · tan(angle)). For whole degrees it is a finite series in the cosine.
double student_t_mass(double angle, int degrees) {
  const bool odd = degrees % 2 == 1;
  const double cosine = std::cos(angle);
  double series = 0, term = odd ? cosine : 1;
  for (int power = odd ? 1 : 0; power < degrees; power += 2) {
    series += term;
    term *= cosine * cosine * (power + 1) / (power + 2);
  }
  return odd ? 2 / std::numbers::pi * (angle + std::sin(angle) * series) : std::sin(angle) * series;
}

}  // namespace

double student_t_95(int degrees) {
  double low = 0, high = std::numbers::pi / 2;
  for (int halving = 0; halving < 52; ++halving) {
    const double middle = (low + high) / 2;
    (student_t_mass(middle, degrees) < 0.95 ? low : high) = middle;
  }
  return std::sqrt(degrees) * std::tan(low);
}

Interval Interval::of(const std::vector<double>& values) {
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  if (*least == *most) return {*least, *least, *least};  // exactly, which a sum might not be
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const double reach = student_t_95(static_cast<int>(count) - 1) * std::sqrt(squares / (count - 1) / count);
  return {mean, mean - reach, mean + reach};
}

}  // namespace tacet::apps
