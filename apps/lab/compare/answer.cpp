// The result of a comparison in sentences.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "apps/lab/compare/display.h"
#include "apps/lab/compare/rates.h"
#include "apps/lab/compare/statistics.h"
#include "engine/check.h"

namespace tacet::apps {
namespace {

/// "a", "a and b", "a, b and c"
std::string in_prose(Words items) {
  const std::string last = items.back();
  items.pop_back();
  return items.empty() ? last : listed(items) + " and " + last;
}

/// The verdict that a row gets in the answer. Where Holm's correction alone has kept it from a clear one, "no
/// clear difference" would seem to contradict its interval.
std::string verdict_in_answer(const Headline& headline, const Json& row) {
  const bool has_only_diverged = !row.contains(headline.metric) && !row["diverged_seeds"].empty();
  if (has_only_diverged && row.contains("baseline")) return "no verdict";
  std::string verdict = row.value("verdict", "");
  if (verdict != unclear_verdict) return verdict;
  const Json& difference = row[headline.metric]["difference"];
  const bool leaves_out_zero = difference["low"] > 0 || difference["high"] < 0;
  return leaves_out_zero && difference["seeds"].size() > 1 && headline.rows.size() > 2 ? "leans" : verdict;
}

/// "a (−0.1 ± 0.02) is better", or of many rows just their number. Empty if no row has such a verdict.
std::string clause_for(const Headline& headline, const std::string& verdict, const char* of_one,
                       const char* of_many) {
  constexpr std::size_t most_named = 4;
  Words named;
  for (const Json& row : headline.rows) {
    if (!verdict_in_answer(headline, row).starts_with(verdict)) continue;
    const std::string label = row["label"];
    named.push_back(verdict == "no verdict"
                        ? label
                        : fmt::format("{} ({})", label, difference_text(row[headline.metric]["difference"])));
  }
  if (named.empty()) return "";
  const std::string subject =
      named.size() > most_named ? fmt::format("{} rows", named.size()) : in_prose(named);
  return subject + " " + (named.size() == 1 ? of_one : of_many);
}

/// Says one thing once, of all the rows that have a `detail`. Empty if none has.
std::string note_on(const Json& rows, const std::string& what,
                    const std::function<std::string(const Json& row)>& detail) {
  Words named;
  for (const Json& row : rows) {
    if (const std::string text = detail(row); !text.empty())
      named.push_back(fmt::format("{} ({})", row["label"].get<std::string>(), text));
  }
  return named.empty() ? "" : fmt::format("{}: {}.", what, listed(named));
}

std::string parameters_note(const Json& rows) {
  constexpr double most_excess = 0.02;
  const auto excess = [&](const Json& row) {
    const Json& baseline = baseline_of(rows, row);
    if (row["arm"] == baseline["arm"] || !row.contains("parameters") || !baseline.contains("parameters"))
      return std::string();
    const double share = row["parameters"].get<double>() / baseline["parameters"].get<double>() - 1;
    return std::abs(share) > most_excess ? fmt::format("{:+.1f}%", 100 * share) : "";
  };
  return note_on(rows, "Size alone may decide, where parameters differ from the baseline's by over 2%",
                 excess);
}

std::string types_note(const Json& rows) {
  return note_on(
      rows, "Rounding alone may decide, where the type differs from the baseline's", [&](const Json& row) {
        return row["dtype"] != baseline_of(rows, row)["dtype"] ? row["dtype"].get<std::string>() : "";
      });
}

/// "seed 0", "seeds 0, 2", or nothing.
std::string seeds_named(const Json& seeds) {
  Words numbers;
  for (const Json& seed : seeds) numbers.push_back(seed.dump());
  return numbers.empty() ? "" : (numbers.size() == 1 ? "seed " : "seeds ") + listed(numbers);
}

Words notes_on_seeds(const Json& result) {
  const std::string metric = result["metric"];
  const auto collapsed = [&](const Json& row) {
    Words found;
    for (std::size_t i = 0; i < row["finished_seeds"].size(); ++i) {
      const Json& seed = row["finished_seeds"][i];
      if (has_seed(row["collapsed_seeds"], seed))
        found.push_back(fmt::format("seed {} at {}", seed.dump(), format_figure(row[metric]["seeds"][i])));
    }
    return listed(found);
  };
  const auto diverged = [](const Json& row) { return seeds_named(row["diverged_seeds"]); };
  const auto overfitted = [](const Json& row) { return seeds_named(row["overfitted_seeds"]); };
  const auto pending = [&](const Json& row) -> std::string {
    if (!row.contains("lr")) return "the search for its rate";
    return row["pending"] > 0 ? fmt::format("{} of {} seeds", row["pending"].dump(), result["seeds"].dump())
                              : "";
  };
  const Json& rows = result["rows"];
  return {note_on(rows, "Some seeds collapsed, and count in the mean", collapsed),
          note_on(rows, "Some seeds diverged, and are not in the mean", diverged),
          note_on(rows, "Some seeds overfitted, and count with their best weights", overfitted),
          note_on(rows, "Not finished yet", pending)};
}

Words notes_on_rates(const Json& result) {
  const auto edge = [&](const Json& row) -> std::string {
    if (!row.value("rate_on_edge", false)) return "";
    const Json& tried = is_searched(row) ? row["rate_search"] : result["rows"];
    const auto is_higher = [&](const Json& other) { return other["lr"] > row["lr"]; };
    return std::ranges::any_of(tried, is_higher) ? "try lower" : "try higher";
  };
  const std::string stopped =
      fmt::format("The search for a rate stopped after {} factors of 2", most_doublings);
  return {note_on(result["rows"], stopped, edge), note_on(result.value("best_rates", Json::array()),
                                                          "A best rate lies on the edge of the sweep", edge)};
}

/// Each once, with the rows that gave it. Advice, which follows a semicolon, is given once too.
Words warnings_of_runs(const Json& rows) {
  std::map<std::string, Words> labels;
  for (const Json& row : rows) {
    for (const std::string warning : row["warnings"]) {
      if (warning.find("reads the future") == std::string::npos)  // the basis says so
        labels[warning].push_back(row["label"]);
    }
  }
  Words notes;
  std::set<std::string> advised;
  for (const auto& [warning, named] : labels) {
    const std::size_t end = std::min(warning.find("; "), warning.size());
    const bool is_new = advised.insert(warning.substr(end)).second;
    notes.push_back(fmt::format("{}: {}", named.size() == rows.size() ? "Every row" : in_prose(named),
                                is_new ? warning : warning.substr(0, end)));
  }
  return notes;
}

}  // namespace

std::string comparison_answer(const Json& result) {
  const Headline headline(result);
  const Json& first = headline.rows[0];
  Words clauses{
      clause_for(headline, "better", "is better", "are better"),
      clause_for(headline, "worse", "is worse", "are worse"),
      clause_for(headline, "leans", "differs, but not clearly once the number of comparisons is allowed for",
                 "differ, but not clearly once the number of comparisons is allowed for"),
      clause_for(headline, unclear_verdict, "shows no clear difference", "show no clear difference"),
      clause_for(headline, "no verdict", "gets no verdict, as seeds diverged",
                 "get no verdict, as seeds diverged")};
  std::erase(clauses, "");
  if (clauses.empty() && !first.contains(headline.metric))
    return "There is nothing to compare: no run of the baseline has finished.";
  const std::string seeds = fmt::format("{} seed{}", result["seeds"].dump(), result["seeds"] == 1 ? "" : "s");
  const bool is_partial =
      std::ranges::any_of(headline.rows, [](const Json& row) { return row["pending"] > 0; });
  const bool is_tuned = headline.is_at_best_rates || std::ranges::all_of(headline.rows, is_searched);
  const std::string opening =
      fmt::format("In {}{}, over {}{}", metric_in_words(headline.metric),
                  is_tuned ? " at each arm's best rate" : "", is_partial ? "those finished of " : "", seeds);
  if (clauses.empty())
    return fmt::format("{}, {} reaches {}.", opening, first["label"].get<std::string>(),
                       mean_and_reach(first[headline.metric]));
  return fmt::format("{}, against {}: {}.", opening, baseline_name(headline.rows), listed(clauses, "; "));
}

std::string comparison_basis(const Json& result) {
  const std::string meaning = result["about_metrics"][Headline(result).metric]["meaning"];
  std::string basis = fmt::format("The verdicts rest on {}.", meaning);
  if (Headline(result).metric == second_half_loss && result["rows"][0].contains("hidden_future_loss"))
    basis += " Some arm reads the future, which was hidden for that.";
  if (Headline(result).is_at_best_rates) {
    basis += fmt::format(" Each arm's rate was chosen on other data, by the {}.",
                         metric_in_words(result["best_rates_chooser"]));
  }
  if (std::ranges::any_of(result["rows"], is_searched))
    basis += " The search for a rate used seeds of its own, which no row counts.";
  return basis +
         " Differences are taken seed by seed, and ± is their 95% interval for one row alone. A verdict asks "
         "more: p under 0.05 after Holm's correction for all the rows of its table.";
}

Words comparison_notes(const Json& result) {
  const Headline headline(result);
  Words notes = joined<std::string>({{parameters_note(headline.rows), types_note(headline.rows)},
                                     notes_on_seeds(result),
                                     notes_on_rates(result),
                                     warnings_of_runs(result["rows"])});
  std::erase(notes, "");
  return notes;
}

}  // namespace tacet::apps
