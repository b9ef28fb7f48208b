#include "apps/lab/compare/verdicts.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "apps/lab/compare/statistics.h"

namespace tacet::apps {
namespace {

bool is_share(const std::string& metric) {
  return metric == "accuracy" || metric == "hallucination" || metric == "dead_rows" ||
         metric.starts_with("decoy") || metric.starts_with("auroc");
}

Json bounded_interval(const std::string& metric, const std::vector<double>& values, double least_share) {
  Interval interval = Interval::of(values);
  if (is_share(metric)) {
    interval.low = std::max(interval.low, least_share);
    interval.high = std::min(interval.high, 1.0);
  }
  // A mass may pass 1, and only a formula's can be negative.
  if (metric.starts_with("mass") && least_share == 0 && interval.mean >= 0)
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
  if (row["diverged"] > 0 || baseline["diverged"] > 0) return "no verdict: some seeds diverged";
  return "";
}

const char* clear_verdict(const std::string& metric, bool is_higher) {
  const int direction = better_direction(metric);
  if (direction == 0) return is_higher ? "higher" : "lower";
  return is_higher == (direction > 0) ? "better" : "worse";
}

}  // namespace

int better_direction(const std::string& metric) {
  if (metric == "accuracy" || metric == "tokens_per_s" || metric.starts_with("decoy") ||
      metric.starts_with("auroc"))
    return 1;
  const std::set<std::string> bad{"error",     "error_ratio", "hallucination", "mass_unanswerable",
                                  "dead_rows", "ms_per_step", "peak_mib"};
  return bad.contains(metric) || metric.ends_with("_loss") || metric.starts_with("loss_at_") ? -1 : 0;
}

Json interval_json(const std::string& metric, const std::vector<double>& values) {
  return bounded_interval(metric, values, 0);
}

Json difference_json(const std::string& metric, const std::vector<double>& differences) {
  return bounded_interval(metric, differences, -1);
}

void add_verdicts(Json& rows, const std::string& metric) {
  std::vector<Json*> tested;
  std::vector<double> p_values;
  const Json* baseline = &rows[0];
  for (Json& row : rows) {
    if (row["attention"] == rows[0]["attention"]) baseline = &row;
    if (!row.contains(metric) || !row[metric].contains("difference")) continue;
    Json& difference = row[metric]["difference"];
    const std::string objection = objection_to(row, *baseline, metric);
    difference["verdict"] = objection.empty() ? unclear_verdict : objection;
    if (!objection.empty() || difference["seeds"].size() < 2) continue;
    tested.push_back(&difference);
    const std::vector<double> by_seed = difference["seeds"];
    p_values.push_back(is_share(metric) ? p_value_of_counts(by_seed) : p_value(by_seed));
  }
  const std::vector<double> corrected = holm_corrected(p_values);
  for (std::size_t i = 0; i < tested.size(); ++i) {
    Json& difference = *tested[i];
    difference["p"] = corrected[i];
    if (corrected[i] < 0.05) {
      difference["verdict"] = clear_verdict(metric, difference["mean"] > 0);
    } else if (const std::optional<int> seeds = seeds_to_resolve(difference["seeds"], tested.size())) {
      difference["seeds_needed"] = *seeds;
    }
  }
}

}  // namespace tacet::apps
