#include "apps/lab/compare/plan.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>
#include <utility>

#include "apps/cli/definitions.h"
#include "apps/cli/flag_values.h"
#include "apps/cli/train_plan.h"
#include "apps/lab/tasks/task.h"
#include "engine/check.h"
#include "engine/distributed/ranks.h"
#include "engine/io/files.h"
#include "ops/attention/core/catalogue.h"

namespace tacet::apps {
namespace {

constexpr std::size_t most_trials = 100000;

/// Whether, after a comma, `word` is one more value of an option rather than the next variant.
bool is_option_value(const std::string& word) {
  const auto offers = [&](const internal::OwnedOption& option) {
    return std::count(option.choices.begin(), option.choices.end(), word) > 0;
  };
  return !word.empty() &&
         (std::string_view("0123456789+-.").find(word[0]) != std::string_view::npos ||
          std::any_of(internal::all_options().begin(), internal::all_options().end(), offers));
}

/// Each name, with each ending.
Words with_endings(const Words& names, const Words& endings) {
  require(names.size() * endings.size() <= most_trials,
          "--attention names too many variants; shorten its lists");
  Words longer;
  for (const std::string& name : names) {
    for (const std::string& ending : endings) longer.push_back(name + ending);
  }
  return longer;
}

/// One row for each combination of the sweeps' values, as yet without a variant.
std::vector<PlannedRow> swept_settings(const Comparison& comparison) {
  std::vector<PlannedRow> rows{{.train = comparison.train}};
  for (const Sweep& sweep : comparison.sweeps) {
    require(std::set(sweep.values.begin(), sweep.values.end()).size() == sweep.values.size(),
            "{} lists a value twice; drop one", sweep.flag);
    require(rows.size() * sweep.values.size() <= most_trials,
            "the lists have too many combinations; shorten them");
    std::vector<PlannedRow> finer;
    for (const PlannedRow& coarse : rows) {
      for (const Setting& value : sweep.values) {
        PlannedRow& row = finer.emplace_back(coarse);
        const std::vector<Flag> flags = row.train.flags();
        store_values(*find_entry(flags, sweep.flag), {setting_text(value)});
        if (sweep.values.size() == 1) continue;
        row.settings.emplace_back(sweep.flag.substr(2), value);
        row.label += fmt::format(" {}={}", sweep.flag.substr(2), setting_text(value));
      }
    }
    rows = finer;
  }
  return rows;
}

/// The same for two names that differ only in spelling. It has every layer in full: a formula by its text,
/// the parts in order, and each option even at its default.
std::string spelt_out(const ModelConfig& model) {
  std::string text = model.has_position_table() ? "table" : "";
  for (const Variant& variant : model.variants()) {
    text += "/";
    for (const internal::Part* part : internal::parts_of(variant)) {
      const std::string& word = part->text.empty() ? part->name : part->text;
      if (word != "nope") text += "_" + word;
      for (const internal::Option& option : part->options)
        text += ":" + (option.choices.empty() ? fmt::format("{}", variant.number(option.name))
                                              : variant.word(option.name));
    }
  }
  return text;
}

void add_measures(const Comparison& comparison, PlannedRow& row, const Corpus& corpus) {
  const ModelConfig& model = row.config.recipe.model;
  for (const Index length : comparison.eval_lengths) {
    require(length >= 1 && length < corpus.valid.size(),
            "--eval-length must be from 1 to {}, to fit the validation text, not {}", corpus.valid.size() - 1,
            length);
    require(length <= model.table_rows() || !model.has_position_table(),
            "{} learns {} positions, so --eval-length cannot be {}; add --positions rope", row.attention,
            model.table_rows(), length);
    row.measures.push_back({fmt::format("loss_at_{}", length), length});
    row.metrics.emplace_back(loss_metric(row.measures.back().name)).has_own_table = true;
  }
  const auto is_rate = [](const auto& setting) { return setting.first == "lr"; };
  if (std::ranges::none_of(row.settings, is_rate) || !corpus.test.empty() || corpus.valid.size() < 4) return;
  row.measures.insert(row.measures.end(), {{first_half_loss}, {second_half_loss}});
  row.metrics.push_back(loss_metric(first_half_loss));
  row.metrics.push_back(loss_metric(
      second_half_loss,
      "the loss of each run's best weights on the second half of the validation text, in nats a token"));
}

/// Works out the row's config and metrics. Throws if it cannot be trained.
void complete_row(const Comparison& comparison, PlannedRow& row, const Context& context) {
  const TrainPlan plan = plan_new_run(row.train, row.attention, context);
  row.config = plan.config;
  if (row.config.is_task()) {
    require(comparison.eval_lengths.empty(), "--eval-length has no meaning with --task; leave one out");
    row.metrics = task_named(row.config.task.name).metrics;
    row.metrics.push_back(loss_metric("train_loss"));
  } else {
    plan.corpus.require_windows(row.config.recipe.model.length);
    row.splits = plan.corpus.contents;
    row.metrics = text_metrics();
    add_measures(comparison, row, plan.corpus);
  }
  for (const Metric& cost : cost_metrics()) row.metrics.push_back(cost);
}

/// Finds each trial its folder. The hash in a name differs between formats, so only a folder's config says
/// what it holds.
class TrialFolders {
 public:
  explicit TrialFolders(const std::string& out) : out_(out), configs_(stored_trials(out)) {
    for (const auto& [folder, config] : configs_)
      by_inputs_[{inputs_of(config), config.recipe.seed}] = folder;
  }

  PlannedTrial trial(std::string name, const std::string& inputs, std::uint64_t seed) const {
    if (const auto found = by_inputs_.find({inputs, seed}); found != by_inputs_.end())
      return {seed, found->second, configs_.at(found->second).threads};
    const auto is_odd = [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '.'; };
    std::ranges::replace_if(name, is_odd, '-');
    std::string folder = fmt::format("{}/trials/{:.80}-seed{}-{:.12}", out_, name, seed, inputs);
    while (configs_.contains(folder))
      folder += '+';  // the run that is there read other inputs than it should
    return {seed, folder};
  }

 private:
  std::string out_;
  std::map<std::string, internal::RunConfig> configs_;
  std::map<std::pair<std::string, std::uint64_t>, std::string> by_inputs_;
};

}  // namespace

std::string inputs_of(internal::RunConfig config) {
  // Without what differs between the seeds of a row, or between machines that train the same trial.
  config.from = "";
  config.data = {};
  config.threads = 1;
  config.recipe.seed = 0;
  config.recipe.save_every = 0;
  // The positions as they come out, however a config came to say them.
  ModelConfig& model = config.recipe.model;
  model.attention += " " + model.resolved();
  model.trained_length = model.table_rows();
  model.trained_thetas.clear();
  return fmt::format("{:016x}", Random(0).fork(internal::serialised(config)).word());
}

std::map<std::string, internal::RunConfig> stored_trials(const std::string& out) {
  std::map<std::string, internal::RunConfig> found;
  std::error_code none_yet;
  for (const auto& entry : std::filesystem::directory_iterator(out + "/trials", none_yet)) {
    try {
      found.emplace(entry.path(), stored_config(entry.path()));
    } catch (const Error&) {
      continue;  // a run that has not saved yet
    }
  }
  return found;
}

Words TrialJob::train_words(Device device, Index threads, const std::string& out, const char* mode) const {
  Words words = joined<std::string>({{"train"}, flag_words(row->train)});
  words.insert(words.end(), {"--attention", row->attention, "--seed", std::to_string(trial->seed), "--device",
                             to_string(device), "--threads", std::to_string(threads), "--out", out, mode});
  for (const std::string& word : definition_words(row->config.recipe.model.formulas)) words.push_back(word);
  return words;
}

void require_no_pipe(const internal::DataRequest& data) {
  if (const std::optional<std::string> pipe = data.pipe())
    fail("'{}' is a pipe, which can be read only once, and every run reads the data; save it to a file",
         *pipe);
}

Words expand_variants(const std::string& list) {
  Words names, stems, values;  // the variant being read is each stem, with each value of its last option
  const auto finish_variant = [&] {
    for (const std::string& name : with_endings(stems, values)) names.push_back(name);
    stems = {""};
  };
  bool ends_in_value = false;
  for (std::string piece : split(list, ',')) {
    const std::string head = piece.substr(0, piece.find_first_of(":/"));
    if (ends_in_value && is_option_value(head)) {
      values.push_back(head);
      if (head == piece) continue;
      stems = with_endings(stems, values);
      piece.erase(0, head.size());
    } else {
      require(!piece.empty(), "--attention needs variants separated by commas, as in sm,sm_fir,pn_fir_tau");
      finish_variant();
    }
    const std::size_t sign = piece.find_last_of("=/");
    ends_in_value = sign != std::string::npos && piece[sign] == '=';
    const std::size_t cut = ends_in_value ? sign + 1 : piece.size();
    stems = with_endings(stems, {piece.substr(0, cut)});
    values = {piece.substr(cut)};
  }
  finish_variant();
  return names;
}

std::vector<PlannedRow> plan_comparison(const Comparison& comparison, const Context& context) {
  require(comparison.seeds >= 1 && comparison.seeds <= 10000, "--seeds must be from 1 to 10000, not {}",
          comparison.seeds);
  require(comparison.jobs.value_or(1) >= 1 && comparison.jobs.value_or(1) <= 1024,
          "--jobs must be from 1 to 1024");
  const std::vector<Index>& lengths = comparison.eval_lengths;
  require(std::set(lengths.begin(), lengths.end()).size() == lengths.size(),
          "--eval-length lists a value twice; drop one");
  require(rank_count() == 1,
          "compare starts its own processes; run it without mpirun, and spread it with --shard");
  require_no_pipe(comparison.train.data_request());
  const Words names = expand_variants(comparison.attention);
  std::set<std::string> named;
  for (const std::string& name : names)
    require(named.insert(name).second, "--attention names '{}' twice; drop one", name);
  const std::vector<PlannedRow> settings = swept_settings(comparison);
  const std::size_t trials = settings.size() * names.size() * comparison.seeds;
  require(trials <= most_trials, "that is {} runs, and the limit is {}; shorten the lists", trials,
          most_trials);

  const TrialFolders folders(comparison.out);
  std::vector<PlannedRow> rows;
  std::vector<Variant> variants;
  for (const PlannedRow& setting : settings) {
    std::map<std::string, std::string> name_of_model;
    for (const std::string& name : names) {
      PlannedRow& row = rows.emplace_back(setting);
      row.attention = name;
      row.label = name + row.label;
      if (comparison.rates.contains(name)) row.train.rate = comparison.rates.at(name);
      row.is_trained_here = !comparison.trains_here || comparison.trains_here(name);
      complete_row(comparison, row, context);
      const internal::RunConfig& first = rows[0].config;
      require(row.config.fingerprint == first.fingerprint &&
                  row.config.from_fingerprint == first.from_fingerprint,
              "the text or the --from run is being changed; wait until it is not, or use a copy");
      const ModelConfig& model = row.config.recipe.model;
      const std::string& twin = name_of_model.emplace(spelt_out(model), name).first->second;
      require(twin == name, "'{}' and '{}' are the same model{}, {}; drop one", twin, name,
              setting.label.empty() ? "" : " at" + setting.label,
              internal::shortest_pattern(model.resolved()));
      if (&setting == settings.data()) std::ranges::copy(model.variants(), std::back_inserter(variants));
      const std::string inputs = inputs_of(row.config);
      for (std::uint64_t seed = context.seed; seed < context.seed + comparison.seeds; ++seed)
        row.trials.push_back(folders.trial(name, inputs, seed));
    }
  }
  warn_of_idle_formulas(variants);
  return rows;
}

}  // namespace tacet::apps
