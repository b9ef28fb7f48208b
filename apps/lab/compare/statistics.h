#pragma once

#include <optional>
#include <vector>

namespace tacet::apps {

/// A mean and its 95% Student-t interval. One value has no spread to measure, and then all three are equal.
struct Interval {
  double mean = 0, low = 0, high = 0;

  /// Of one value or more.
  static Interval of(const std::vector<double>& values);
};

/// The t within ±t of zero of which 95% of Student's distribution lies.
double student_t_95(int degrees);

/// `ours` less `theirs`, or 0 where f32 cannot tell them apart. Rounding errs much the same way on every
/// seed, so a test would take it for a finding.
double seed_difference(double ours, double theirs);

/// The two-sided p-value of Student's test that two or more differences have a mean of 0.
double p_value(const std::vector<double>& differences);

/// The same for shares of a test set. Those can differ by the very same count on a few seeds by chance, and
/// then show no spread; there this is the sign test's.
double p_value_of_counts(const std::vector<double>& differences);

/// Holm's correction. Where a corrected value is under 0.05, the chance that any such finding among them all
/// is false is under 5%.
std::vector<double> holm_corrected(const std::vector<double>& p_values);

/// About how many seeds would show a difference of this mean and spread four times in five, as one of that
/// many comparisons. Empty if ten thousand would not.
std::optional<int> seeds_to_resolve(const std::vector<double>& differences, std::size_t comparisons);

}  // namespace tacet::apps
