#include "apps/lab/compare/verdicts.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/lab/compare/statistics.h"

namespace tacet::apps {
namespace {

Json bounded_interval(const Metric& metric, const std::vector<double>& values, double least_share) {
  Interval interval = Interval::of(values);
  if (metric.scale == Metric::Scale::share) {
    interval.low = std::max(interval.low, least_share);
    interval.high = std::min(interval.high, 1.0);
  }
  // A mass may pass 1, and only a formula's can be negative.
  if (metric.scale == Metric::Scale::mass && least_share == 0 && interval.mean >= 0)
    interval.low = std::max(interval.low, 0.0);
  return {{"mean", interval.mean}, {"low", interval.low}, {"high", interval.high}, {"seeds", values}};
}

/// A model that never answers never makes an answer up either.
bool answers_nothing(const Json& row) { return row.contains("accuracy") && row["accuracy"]["mean"] < 0.1; }

/// Why the row's difference from its baseline says nothing; empty if it may.
std::string objection_to(const Json& row, const Json& baseline, const std::string& metric) {
  if (metric == "hallucination" && answers_nothing(row)) return "no verdict: it answers almost nothing right";
  if (metric == "hallucination" && answers_nothing(baseline))
    return "no verdict: the baseline answers almost nothing right";
  if (row["diverged"] > 0 || baseline["diverged"] > 0) return diverged_verdict;
  return "";
}

const char* clear_verdict(const Metric& metric, bool is_higher) {
  if (metric.better == Metric::Better::neither) return is_higher ? "higher" : "lower";
  return is_higher == (metric.better == Metric::Better::higher) ? "better" : "worse";
}

}  // namespace

Json interval_json(const Metric& metric, const std::vector<double>& values) {
  return bounded_interval(metric, values, 0);
}

Json difference_json(const Metric& metric, const std::vector<double>& differences) {
  return bounded_interval(metric, differences, -1);
}

void add_verdicts(Json& rows, const Metric& metric) {
  std::vector<Json*> tested;
  std::vector<double> p_values;
  const Json* baseline = &rows[0];
  for (Json& row : rows) {
    if (row["attention"] == rows[0]["attention"]) baseline = &row;
    if (!row.contains(metric.name) || !row[metric.name].contains("difference")) continue;
    Json& difference = row[metric.name]["difference"];
    const std::string objection = objection_to(row, *baseline, metric.name);
    difference["verdict"] = objection.empty() ? unclear_verdict : objection;
    if (!objection.empty() || difference["seeds"].size() < 2) continue;
    tested.push_back(&difference);
    p_values.push_back(p_value(difference["seeds"], metric.scale));
  }
  const std::vector<double> corrected = holm_corrected(p_values);
  for (std::size_t i = 0; i < tested.size(); ++i) {
    Json& difference = *tested[i];
    difference["p"] = corrected[i];
    if (corrected[i] < significance) {
      difference["verdict"] = clear_verdict(metric, difference["mean"] > 0);
    } else if (const std::optional<int> seeds = seeds_to_resolve(difference["seeds"], tested.size())) {
      difference["seeds_needed"] = *seeds;
    }
  }
}

}  // namespace tacet::apps
