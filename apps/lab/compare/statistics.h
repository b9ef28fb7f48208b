#pragma once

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

}  // namespace tacet::apps
