#include "apps/lab/compare/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <limits>
#include <numeric>

namespace tacet::apps {

namespace {

double mean_of(const std::vector<double>& values) {
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  if (*least == *most) return *least;  // exactly, which a sum might not be
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double deviation_of(const std::vector<double>& values) {
  const double mean = mean_of(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return squares > 0 ? std::sqrt(squares / static_cast<double>(values.size() - 1)) : 0;
}

double standard_error(const std::vector<double>& values) {
  return deviation_of(values) / std::sqrt(static_cast<double>(values.size()));
}

}  // namespace

double student_t_95(int degrees) { return quantile(boost::math::students_t(degrees), 0.975); }

Interval Interval::of(const std::vector<double>& values) {
  const double mean = mean_of(values);
  const double reach =
      values.size() > 1 ? student_t_95(static_cast<int>(values.size()) - 1) * standard_error(values) : 0;
  return {mean, mean - reach, mean + reach};
}

double seed_difference(double ours, double theirs) {
  const double resolution = std::numeric_limits<float>::epsilon() * std::abs(theirs);
  return std::abs(ours - theirs) < resolution ? 0 : ours - theirs;
}

double p_value(const std::vector<double>& differences) {
  const double size = std::abs(mean_of(differences));
  const double error = standard_error(differences);
  if (error == 0) return size > 0 ? 0 : 1;
  const boost::math::students_t student(static_cast<double>(differences.size() - 1));
  return 2 * cdf(complement(student, size / error));
}

double p_value_of_counts(const std::vector<double>& differences) {
  const double size = std::abs(mean_of(differences));
  const bool are_equal = size > 0 && deviation_of(differences) < 1e-4 * size;  // but for rounding
  return are_equal ? std::pow(0.5, static_cast<double>(differences.size() - 1)) : p_value(differences);
}

std::vector<double> holm_corrected(const std::vector<double>& p_values) {
  std::vector<std::size_t> order(p_values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return p_values[i]; });
  std::vector<double> corrected(p_values.size());
  auto remaining = static_cast<double>(p_values.size());
  double highest = 0;
  for (const std::size_t i : order) {
    highest = std::max(highest, remaining * p_values[i]);
    corrected[i] = std::min(highest, 1.0);
    --remaining;
  }
  return corrected;
}

std::optional<int> seeds_to_resolve(const std::vector<double>& differences, std::size_t comparisons) {
  const double size = std::abs(mean_of(differences));
  const double deviation = deviation_of(differences);
  const double tail = 0.025 / static_cast<double>(comparisons);
  for (int seeds = static_cast<int>(differences.size()) + 1; size > 0 && seeds <= 10000;
       seeds += 1 + seeds / 20) {
    const boost::math::students_t student(seeds - 1);
    if (size * std::sqrt(seeds) >= deviation * (quantile(student, 1 - tail) + quantile(student, 0.8)))
      return seeds;
  }
  return {};
}

}  // namespace tacet::apps
