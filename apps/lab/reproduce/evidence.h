// What some measurements say about a claim. They are paired and tested as in `compare`.
#pragma once

#include "apps/lab/compare/statistics.h"

namespace tacet::apps {

struct Evidence {
  bool holds;               // going by the means
  std::optional<double> p;  // of a claim about a difference, before any correction
  std::size_t pairs = 0;    // the seeds that this p rests on
};

double seed_mean(const BySeed& values);

/// For a claim of a figure, which needs no test.
inline Evidence holds_if(bool holds) { return {holds}; }
/// Whether a is below b, seed by seed.
Evidence is_lower(const BySeed& a, const BySeed& b, Metric::Scale scale = Metric::Scale::other);
/// Whether a is above b by less than `margin`.
Evidence is_no_higher(const BySeed& a, BySeed b, double margin);
/// For a claim with two parts. If only one part fails, that part decides. Otherwise the one with the higher p
/// does.
Evidence both(const Evidence& a, const Evidence& b);

}  // namespace tacet::apps
