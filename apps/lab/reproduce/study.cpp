#include "apps/lab/reproduce/study.h"

#include <algorithm>

#include "apps/check/first_use.h"
#include "apps/lab/compare/display.h"
#include "apps/lab/compare/plan.h"
#include "apps/lab/compare/report.h"
#include "apps/lab/compare/statistics.h"
#include "apps/report/table.h"
#include "engine/check.h"
#include "engine/device.h"
#include "engine/io/files.h"
#include "nn/data/corpus.h"

namespace tacet::apps {
namespace {

const Json& row_labelled(const Json& result, const std::string& label) {
  for (const Json& row : result["rows"]) {
    if (row["label"] == label && !row["runs"].empty()) return row;
  }
  throw std::runtime_error(fmt::format("no seed of {} finished, so its claim cannot be judged; see {}", label,
                                       result["report"].get<std::string>()));
}

/// Whether the row is far from guessing. docs/laboratory.md states these marks.
bool has_learned(const Json& row, const Json& result) {
  if (row.contains("accuracy")) return row["accuracy"]["mean"] >= 0.6;
  if (row.contains("error_ratio")) return row["error_ratio"]["mean"] <= 4;
  // On English, by characters or by words, this is better than knowing each token's frequency.
  return row.contains("valid_loss") &&
         row["valid_loss"]["mean"] <= 0.65 * result["guessing_loss"].get<double>();
}

}  // namespace

Verdict holds_if(bool holds) { return holds ? Verdict::replicates : Verdict::fails; }

Verdict is_lower(const Seeds& a, const Seeds& b) {
  if (a.size() != b.size() || a.size() < 2) return Verdict::unclear;
  const Interval difference = Interval::of(seed_differences(a, b));
  return difference.high < 0 ? Verdict::replicates : difference.low > 0 ? Verdict::fails : Verdict::unclear;
}

Verdict is_no_higher(const Seeds& a, const Seeds& b, double margin) {
  Seeds allowed = b;
  for (double& value : allowed) value += margin;
  return is_lower(a, allowed);
}

Verdict both(Verdict a, Verdict b) { return a == Verdict::replicates || b == Verdict::fails ? b : a; }

double seed_mean(const Seeds& values) { return Interval::of(values).mean; }

Seeds seed_differences(Seeds a, const Seeds& b) {
  if (a.size() != b.size()) return {seed_mean(a) - seed_mean(b)};  // a seed diverged, so they no longer pair
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = seed_difference(a[i], b[i]);
  return a;
}

Seeds seeds_of(const Json& result, const std::string& label, const std::string& metric) {
  return row_labelled(result, label).at(metric).at("seeds");
}

Seeds picked(const std::vector<Json>& answers, const std::string& pointer) {
  Seeds values;
  for (const Json& answer : answers) values.push_back(answer.at(Json::json_pointer(pointer)));
  return values;
}

std::string against(const Seeds& a, const Seeds& b) {
  return fmt::format("{} against {}", format_figure(seed_mean(a)), format_figure(seed_mean(b)));
}

std::string percent(const Seeds& shares) { return fmt::format("{:.1f}%", 100 * seed_mean(shares)); }

std::vector<Flag> StudyOptions::flags(const std::string& usual_out) {
  std::vector<Flag> all = text.data_flags();
  all.insert(all.end(),
             {{"--out", &out, fmt::format("The folder for the runs and the report ({})", usual_out)},
              {"--steps", &steps, "Train everything for this many steps"},
              {"--seeds", &seeds, "Run every comparison on this many seeds"},
              {"--quick", &quick, "A few steps on one seed: it shows that all runs, and proves nothing"}});
  return all;
}

Study::Study(StudyOptions options, const Context& context) : options_(std::move(options)), context_(context) {
  require(!full() || !quick(), "--full and --quick contradict each other; give one");
  require(options_.steps.value_or(1) >= 1 && options_.seeds.value_or(1) >= 1,
          "--steps and --seeds must be 1 or more");
  // The language models come last, and a text that will not do must not wait for them to be refused.
  require_no_pipe(options_.text.data_request());
  if (!flag_words(options_.text).empty())
    internal::load_requested_corpus(options_.text.data_request())
        .require_windows(full()    ? 4096
                         : quick() ? 128
                                   : 512);
  claim_report_folder(options_.out.value());
  if (quick()) {
    options_.steps = options_.steps.value_or(4);
    options_.seeds = options_.seeds.value_or(1);
  }
  if (options_.steps)
    limit(fmt::format("Everything was trained for {} steps, whatever the paper did.", *options_.steps));
}

void Study::name_text() {
  limit(
      options_.text.data
          ? fmt::format("The language models read {}.", internal::name_of_texts(options_.text.data.values))
          : "The language models read the built-in text: stories from a small grammar, far easier than real "
            "text. Name a text with --data.");
}

TrainFlags StudyOptions::on_text(TrainFlags model) const {
  model.data = text.data;
  model.valid = text.valid;
  model.test = text.test;
  model.format = text.format;
  model.text_key = text.text_key;
  model.splits = text.splits;
  return model;
}

TrainFlags StudyOptions::preset_model(const std::string& preset) const {
  if (!quick) return on_text({.preset = preset});
  return on_text({.preset = preset, .layers = 2, .heads = 1, .width = 8, .length = 16});
}

TrainFlags Study::preset_model(const std::string& preset) {
  set_scaled_down(quick() || !options_.text.data);
  name_text();
  return options_.preset_model(preset);
}

TrainFlags Study::language_model(const std::string& preset) {
  if (full()) return preset_model(preset);
  TrainFlags small = small_language_model();
  limit(fmt::format("`reproduce --full` trains the preset {} instead.", preset));
  return small;
}

TrainFlags Study::small_language_model() {
  set_scaled_down(true);
  name_text();
  limit("They are scaled down: two narrow layers on characters, with the recipe of the preset modern.");
  return options_.on_text({.preset = "modern",
                           .steps = 800,
                           .layers = 2,
                           .heads = quick() ? 1 : 4,
                           .width = quick() ? 8 : 64,
                           .length = quick() ? 16 : 64,
                           .batch = 8,
                           .eval_every = 200});
}

Json Study::compare(const std::string& name, Comparison comparison) {
  comparison.out = options_.out.value() + "/" + name;
  comparison.seeds = options_.seeds.value_or(comparison.seeds);
  if (options_.steps) comparison.train.steps = options_.steps;
  note("\n" + shell_command(comparison.words(context_)));
  try {
    const Json result = run_comparison(comparison, context_);
    learned_.clear();
    for (const Json& row : result["rows"]) {
      if (has_learned(row, result)) learned_.insert(row["label"].get<std::string>());
    }
    return comparisons_[name] = result;
  } catch (const WrongGpu& wrong) {
    if (comparisons_.empty()) throw;
    // Starting again on the CPU would train every finished trial anew, and only the user may decide that.
    throw std::runtime_error(std::string(wrong.what()) + "; use --device cpu");
  }
}

Json Study::run(Words words) {
  note(commands_.emplace_back(shell_command(words)));
  words.insert(words.end(), {"--device", to_string(context_.device), "--threads", std::to_string(threads()),
                             "--seed", std::to_string(context_.seed)});
  return Child(words).result();
}

std::vector<Json> Study::on_each_run(const Json& result, const std::string& label, const Words& words) {
  std::vector<Json> answers;
  for (const std::string folder : row_labelled(result, label)["runs"]) {
    Words line = words;
    line.insert(line.begin() + 1, folder);
    answers.push_back(run(line));
  }
  return answers;
}

void Study::claim(const std::string& what, const std::string& published, const std::string& ours,
                  Verdict verdict, const Words& learners) {
  const auto is_learned = [&](const std::string& label) { return learned_.contains(label); };
  if (!learned_.empty() && std::all_of(learners.begin(), learners.end(), is_learned))
    return claim_of_code(what, published, ours, verdict);
  claims_.push_back({what, published, ours, "not judged: too little was learned"});
}

void Study::claim_of_code(const std::string& what, const std::string& published, const std::string& ours,
                          Verdict verdict) {
  const bool own = published == not_in_paper;
  std::string word = "no clear difference";
  if (verdict == Verdict::replicates) word = own ? "holds" : "replicates";
  if (verdict == Verdict::fails) word = own ? "does not hold" : "does not replicate";
  claims_.push_back({what, published, ours, word + (scaled_ || options_.steps ? " (scaled down)" : "")});
}

/// A study of our own has no column of published figures.
std::vector<Words> Study::claims_table() const {
  std::vector<Words> table = claims_;
  const auto is_own = [](const Words& claim) { return claim[1] == not_in_paper; };
  if (std::all_of(table.begin() + 1, table.end(), is_own)) {
    for (Words& line : table) line.erase(line.begin() + 1);
  }
  return table;
}

std::string Study::tally() const {
  std::map<std::string, int> counts;
  for (auto claim = claims_.begin() + 1; claim != claims_.end(); ++claim) ++counts[claim->back()];
  Words parts;
  for (const auto& [verdict, count] : counts) parts.push_back(fmt::format("“{}” for {}", verdict, count));
  return fmt::format(
      "Of {} claims, the verdict is {}. Each is judged by itself, with no correction for their number.",
      claims_.size() - 1, listed(parts));
}

std::string Study::text() const {
  return (claims_.size() > 1 ? format_table(claims_table()) + "\n" : "") + listed(limits_, "\n") + "\n";
}

Json Study::finish(Page page) const {
  if (claims_.size() > 1) page.table(claims_table());
  for (const std::string& line : limits_) page.paragraph(line);
  std::vector<Figure> figures;
  figures.reserve(plots_.size());
  for (const auto& plot : plots_)
    figures.push_back(std::visit([&](const auto& each) { return draw(each, page.palette()); }, plot));
  page.figures(figures);
  for (const auto& item : comparisons_.items()) {
    page.heading(item.key());
    add_comparison(page, item.value());
  }
  page.fold("The other commands that were run", [&] { page.code(listed(commands_, "\n")); });

  const std::string& out = options_.out.value();
  Json result{{"claims", Json::array()},
              {"limits", limits_},
              {"comparisons", comparisons_},
              {"report", out + "/report.html"}};
  for (auto claim = claims_.begin() + 1; claim != claims_.end(); ++claim) {
    Json& entry = result["claims"].emplace_back();
    for (std::size_t column = 0; column < claim->size(); ++column)
      entry[claims_[0][column]] = (*claim)[column];
  }
  page.save();
  internal::write_file(out + "/results.json",
                       result.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
  return result;
}

}  // namespace tacet::apps
