// From the outcomes of the trials to the rows of a comparison.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "apps/lab/compare/outcome.h"
#include "apps/lab/compare/statistics.h"
#include "apps/lab/compare/trials.h"
#include "engine/check.h"

namespace tacet::apps {
namespace {

void add_once(Words& words, const std::string& word) {
  if (std::count(words.begin(), words.end(), word) == 0) words.push_back(word);
}

/// What is known of one row's trials.
struct RowRecord {
  const PlannedRow* plan;
  std::map<std::string, BySeed> metrics;
  std::vector<std::uint64_t> finished, diverged;
  Words folders, diverged_folders, warnings;
  std::optional<Index> parameters;
  std::map<std::string, std::vector<Json>> by_position;  // of each measure, for each seed

  const BySeed& operator[](const std::string& metric) const {
    static const BySeed none;
    return metrics.contains(metric) ? metrics.at(metric) : none;
  }
  const Metric& declared(const std::string& metric) const { return *find_entry(plan->metrics, metric); }
  /// Lower is better. A diverged seed has no value to average, but counts before any value does.
  std::pair<double, double> badness(const std::string& metric) const {
    if ((*this)[metric].empty()) return {HUGE_VAL, 0};
    return {static_cast<double>(diverged.size()),
            -static_cast<int>(declared(metric).better) * Interval::of(values_of((*this)[metric])).mean};
  }
  bool differs_only_in_rate(const RowRecord& other) const {
    const auto agree = [](const auto& a, const auto& b) { return a == b || a.first == "lr"; };
    return plan->arm == other.plan->arm && std::ranges::equal(plan->swept, other.plan->swept, agree);
  }
};

/// The loss of a language model that knows only the size of its vocabulary.
double guessing_loss(const PlannedRow& row) {
  return std::log(static_cast<double>(row.config.recipe.model.vocabulary));
}

/// Seeds that finished, but fell far behind what the arm can do. docs/laboratory.md lists these rules.
std::vector<std::uint64_t> collapsed_seeds(const RowRecord& row, const std::string& metric) {
  const std::vector<double> values = values_of(row[metric]);
  if (values.empty()) return {};
  const double least = *std::min_element(values.begin(), values.end());
  const double most = *std::max_element(values.begin(), values.end());
  const Metric::Scale scale = row.declared(metric).scale;
  std::vector<std::uint64_t> seeds;
  for (const auto& [seed, value] : row[metric]) {
    const bool silent = row["dead_rows"].contains(seed) && row["dead_rows"].at(seed) >= 0.99;
    bool behind = value > 2 * least;
    if (scale == Metric::Scale::share) behind = most >= 0.99 && value < 0.98;
    if (scale == Metric::Scale::loss) behind = value > least + 0.5 || value > 1.1 * guessing_loss(*row.plan);
    if (silent || behind) seeds.push_back(seed);
  }
  return seeds;
}

/// Seeds whose last weights are clearly worse than their best.
std::vector<std::uint64_t> overfitted_seeds(const RowRecord& row) {
  constexpr double clear_rise = 0.01;  // nats
  std::vector<std::uint64_t> seeds;
  for (const auto& [seed, best] : row["best_valid_loss"]) {
    if (row["valid_loss"].at(seed) > best + clear_rise) seeds.push_back(seed);
  }
  return seeds;
}

/// The seeds' mean at each position, and the lowest and highest of them.
Json positions_json(const std::vector<Json>& seeds) {
  Json found{{"position", seeds[0]["position"]}};
  for (std::size_t i = 0; i < found["position"].size(); ++i) {
    std::vector<double> losses;
    losses.reserve(seeds.size());
    for (const Json& seed : seeds) losses.push_back(seed["loss"].at(i));
    found["mean"].push_back(Interval::of(losses).mean);
    found["lowest"].push_back(std::ranges::min(losses));
    found["highest"].push_back(std::ranges::max(losses));
  }
  return found;
}

Json setting_json(const Setting& setting) {
  const double* number = std::get_if<double>(&setting);
  if (number == nullptr) return setting_text(setting);
  return *number == std::floor(*number) && *number < 0x1p53 ? Json(std::lround(*number)) : Json(*number);
}

/// What was asked of a row.
Json request_json(const PlannedRow& row) {
  const Recipe& recipe = row.config.recipe;
  Json json{{"attention", row.attention},  {"resolved", recipe.model.resolved()},
            {"label", row.label},          {"arm", row.arm},
            {"setting", row.setting},      {"layers", recipe.model.layers},
            {"width", recipe.model.width}, {"length", recipe.model.length}};
  if (!row.trials.empty()) json["lr"] = recipe.optimiser.rate;
  for (const auto& [flag, value] : row.swept) json[flag] = setting_json(value);
  if (!row.auto_rate) return json;
  json["rate_on_edge"] = row.has_rate_on_edge;
  json["rate_search"] = Json::array();
  for (const TriedRate& tried : row.tried_rates) {
    Json entry{{"lr", tried.rate}, {"diverged", std::isinf(tried.loss)}, {"run", tried.folder}};
    if (!std::isinf(tried.loss)) entry["loss"] = tried.loss;
    json["rate_search"].push_back(entry);
  }
  return json;
}

Json about(const Metric& metric) {
  constexpr std::array directions{"lower", "neither", "higher"};
  return {{"better", directions.at(static_cast<int>(metric.better) + 1)},
          {"meaning", metric.meaning},
          {"own_table", metric.has_own_table}};
}

class Summary {
 public:
  Summary(const std::vector<PlannedRow>& plan, std::size_t seeds) : seeds_(seeds) {
    for (const PlannedRow& row : plan) {
      records_.push_back({&row});
      for (const PlannedTrial& trial : row.trials) read(records_.back(), trial);
    }
    if (has_metric("hidden_future_loss")) stand_in_for_hidden_future_losses();
    choose_metrics(plan[0]);
  }

  Json json() const {
    std::vector<const RowRecord*> all, best;
    for (const RowRecord& row : records_) {
      all.push_back(&row);
      const auto is_alike = [&](const RowRecord* other) { return other->differs_only_in_rate(row); };
      const auto rival = std::ranges::find_if(best, is_alike);
      if (rival == best.end()) {
        best.push_back(&row);
      } else if (row.badness(chooser_) < (*rival)->badness(chooser_)) {
        *rival = &row;
      }
    }
    Json json{{"metric", metric_},
              {"metrics", metrics_},
              {"hardware", listed(hardware_, "; ")},
              {"rows", rows_json(all, metric_)}};
    const PlannedRow& first = *records_[0].plan;
    for (const Metric& metric : first.metrics) json["about_metrics"][metric.name] = about(metric);
    if (!first.config.is_task()) json["guessing_loss"] = guessing_loss(first);
    // Until every rate has been tried, an arm's best could be set against another's worst.
    const auto finished = [](const Json& row) { return row["pending"] == 0; };
    if (best.size() == all.size() || !std::all_of(json["rows"].begin(), json["rows"].end(), finished))
      return json;
    json["best_rates"] = rows_json(best, best_rates_metric_);
    json["best_rates_metric"] = best_rates_metric_;
    json["best_rates_chooser"] = chooser_;
    for (std::size_t i = 0; i < best.size(); ++i)
      json["best_rates"][i]["rate_on_edge"] = has_rate_on_edge(*best[i]);
    return json;
  }

 private:
  bool has_metric(const std::string& name) const { return std::ranges::count(metrics_, name) > 0; }

  /// A language model is judged by its best weights, on the test split if there is one. A rate is chosen on
  /// other data than it is judged on. A task's batches are always fresh, so its last training loss is such
  /// data.
  void choose_metrics(const PlannedRow& row) {
    if (row.config.is_task()) {
      metric_ = best_rates_metric_ = row.metrics[0].name;
      chooser_ = "train_loss";
      return;
    }
    const bool leaks = has_metric("hidden_future_loss");
    chooser_ = leaks ? "hidden_future_loss" : "best_valid_loss";
    const char* on_test = leaks ? "test_hidden_future_loss" : "test_loss";
    metric_ = best_rates_metric_ = has_metric("test_loss") ? on_test : chooser_;
    if (!has_metric(second_half_loss)) return;
    chooser_ = first_half_loss;
    best_rates_metric_ = second_half_loss;
  }

  void read(RowRecord& row, const PlannedTrial& trial) {
    const Json outcome = read_outcome(trial);
    if (outcome.is_null()) return;
    if (outcome.contains("diverged")) {
      row.diverged.push_back(trial.seed);
      row.diverged_folders.push_back(trial.folder);
      return;
    }
    row.finished.push_back(trial.seed);
    row.folders.push_back(trial.folder);
    for (const Json& warning : outcome["warnings"]) add_once(row.warnings, warning);
    add_once(hardware_, outcome["hardware"]);
    for (const auto& item : outcome["metrics"].items()) {
      // A run that was resumed after its last step has timed none.
      const bool untimed = (item.key() == "ms_per_step" || item.key() == "tokens_per_s") && item.value() == 0;
      if (find_entry(row.plan->metrics, item.key()) == nullptr || !item.value().is_number() || untimed)
        continue;
      row.metrics[item.key()][trial.seed] = item.value();
      add_once(metrics_, item.key());
    }
    if (outcome["metrics"].contains("parameters")) row.parameters = outcome["metrics"]["parameters"];
    for (const Measure& measure : row.plan->measures) {
      const Json found = outcome.value("measured", Json::object()).value(measure.name, Json::object());
      if (!found.contains("loss")) continue;
      row.metrics[measure.name][trial.seed] = found["loss"];
      add_once(metrics_, measure.name);
      if (measure.length > 0 && found.contains("by_position"))
        row.by_position[measure.name].push_back(found["by_position"]);
    }
  }

  /// Hiding the future changes nothing for a model that does not read it.
  void stand_in_for_hidden_future_losses() {
    for (RowRecord& row : records_) {
      row.metrics["hidden_future_loss"].insert(row["valid_loss"].begin(), row["valid_loss"].end());
      row.metrics["test_hidden_future_loss"].insert(row["test_loss"].begin(), row["test_loss"].end());
    }
  }

  /// Whether no higher rate was tried, or no lower one.
  bool has_rate_on_edge(const RowRecord& row) const {
    std::set<std::optional<double>> rates;
    for (const RowRecord& other : records_) rates.insert(other.plan->train.rate);
    return row.plan->train.rate == *rates.begin() || row.plan->train.rate == *rates.rbegin();
  }

  /// Among all rows, that is the planned one. Among those at their best rates, it is that one at its best.
  const RowRecord& baseline_among(const std::vector<const RowRecord*>& rows, const RowRecord& row) const {
    const RowRecord& planned = records_[row.plan->baseline];
    if (rows.size() == records_.size()) return planned;
    return **std::ranges::find_if(
        rows, [&](const RowRecord* other) { return other->differs_only_in_rate(planned); });
  }

  Json rows_json(const std::vector<const RowRecord*>& rows, const std::string& ranking_metric) const {
    std::multiset<std::pair<double, double>> ranking;
    for (const RowRecord* row : rows) ranking.insert(row->badness(ranking_metric));
    Json json = Json::array();
    for (const RowRecord* row : rows) {
      const Index ahead = std::distance(ranking.begin(), ranking.lower_bound(row->badness(ranking_metric)));
      json.push_back(row_json(*row, baseline_among(rows, *row), 1 + ahead));
    }
    for (const std::string& metric : metrics_) add_verdicts(json, rows[0]->declared(metric));
    for (Json& row : json) {
      if (!row.contains(ranking_metric) || !row[ranking_metric].contains("difference")) continue;
      const std::string verdict = row[ranking_metric]["difference"]["verdict"];
      row["verdict"] = verdict;
    }
    return json;
  }

  Json row_json(const RowRecord& row, const RowRecord& baseline, Index rank) const {
    Json json = request_json(*row.plan);
    if (&row != &baseline) json["baseline"] = baseline.plan->label;
    if (!row.finished.empty()) json["rank"] = rank;
    json["dtype"] = to_string(row.plan->config.recipe.dtype);
    if (row.parameters) json["parameters"] = *row.parameters;
    for (const std::string& metric : metrics_) {
      if (row[metric].empty()) continue;
      json[metric] = interval_json(row.declared(metric), values_of(row[metric]));
      const std::vector<double> differences = values_of(paired_differences(row[metric], baseline[metric]));
      if (&row != &baseline && !differences.empty())
        json[metric]["difference"] = difference_json(row.declared(metric), differences);
    }
    for (const auto& [metric, seeds] : row.by_position) json[metric]["by_position"] = positions_json(seeds);
    const std::vector<std::uint64_t> collapsed = collapsed_seeds(row, metric_);
    json.update({{"finished_seeds", row.finished},
                 {"collapsed", collapsed.size()},
                 {"collapsed_seeds", collapsed},
                 {"overfitted_seeds", overfitted_seeds(row)},
                 {"diverged", row.diverged.size()},
                 {"diverged_seeds", row.diverged},
                 {"pending", seeds_ - row.finished.size() - row.diverged.size()},
                 {"runs", row.folders},
                 {"diverged_runs", row.diverged_folders},
                 {"warnings", row.warnings}});
    return json;
  }

  std::size_t seeds_;
  std::vector<RowRecord> records_;
  Words metrics_, hardware_;
  std::string metric_;                       // by which rows are ranked and judged
  std::string chooser_, best_rates_metric_;  // by which a rate is chosen, and then judged
};

}  // namespace

Json summarise_trials(const std::vector<PlannedRow>& plan, Index seeds) {
  return Summary(plan, seeds).json();
}

}  // namespace tacet::apps
