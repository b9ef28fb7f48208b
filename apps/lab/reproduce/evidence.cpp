#include "apps/lab/reproduce/evidence.h"

#include <cmath>

namespace tacet::apps {

double seed_mean(const BySeed& values) { return values.empty() ? NAN : Interval::of(values_of(values)).mean; }

Evidence is_lower(const BySeed& a, const BySeed& b, Metric::Scale scale) {
  const BySeed differences = paired_differences(a, b);
  const double p = differences.size() < 2 ? 1 : p_value(values_of(differences), scale);
  return {seed_mean(differences) < 0, p, differences.size()};
}

Evidence is_no_higher(const BySeed& a, BySeed b, double margin) {
  for (auto& entry : b) entry.second += margin;
  return is_lower(a, b);
}

Evidence both(const Evidence& a, const Evidence& b) {
  const bool a_decides = a.holds == b.holds ? a.p > b.p : !a.holds;
  Evidence evidence = a_decides ? a : b;
  evidence.pairs = std::min(a.pairs, b.pairs);
  return evidence;
}

}  // namespace tacet::apps
