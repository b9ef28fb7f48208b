#include "apps/lab/compare/plan.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <set>
#include <utility>

#include "apps/cli/definitions.h"
#include "apps/cli/train_plan.h"
#include "apps/lab/tasks/fit.h"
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

void set_swept_flag(TrainFlags& flags, const std::string& name, const Setting& setting) {
  const std::vector<Flag> all = flags.flags();
  const Flag& flag = *find_entry(all, name);
  if (auto* const* word = std::get_if<std::optional<std::string>*>(&flag.value)) {
    **word = setting_text(setting);
  } else if (auto* const* whole = std::get_if<std::optional<Index>*>(&flag.value)) {
    const double value = std::get<double>(setting);
    require(std::abs(value) < 0x1p53, "{} cannot be as large as {}", name, value);
    **whole = static_cast<Index>(value);
  } else {
    *std::get<std::optional<double>*>(flag.value) = std::get<double>(setting);
  }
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
        set_swept_flag(row.train, sweep.flag, value);
        if (sweep.values.size() == 1) continue;
        row.settings.emplace_back(sweep.flag.substr(2), value);
        row.label += fmt::format(" {}={}", sweep.flag.substr(2), setting_text(value));
      }
    }
    rows = finer;
  }
  return rows;
}

struct CheckedRow {
  std::string identity;  // all that decides its results, apart from the seed
  std::string inputs;
  std::string files;  // the hashes of the text and of --from, which all rows share
  std::string model;  // the same for two names that differ only in spelling
};

/// Every layer in full: a formula by its text, the parts in order, and each option even at its default.
std::string spelt_out(const std::vector<Variant>& layers, bool has_position_table) {
  std::string text = has_position_table ? "table" : "";
  for (const Variant& variant : layers) {
    text += "/" + (variant.formula().empty() ? variant.base() : variant.formula());
    for (const internal::Part* part : internal::parts_of(variant)) {
      if (part != &internal::base_of(variant) && part->name != "nope") text += "_" + part->name;
      for (const internal::Option& option : part->options)
        text += ":" + (option.choices.empty() ? fmt::format("{}", variant.number(option.name))
                                              : variant.word(option.name));
    }
  }
  return text;
}

std::vector<Measure> measures_for(const Comparison& comparison, const PlannedRow& row,
                                  const TrainPlan& plan) {
  const ModelConfig& model = plan.config.recipe.model;
  std::vector<Measure> measures;
  for (const Index length : comparison.eval_lengths) {
    require(length >= 1 && length < plan.corpus.valid.size(),
            "--eval-length must be from 1 to {}, to fit the validation text, not {}",
            plan.corpus.valid.size() - 1, length);
    require(length <= model.table_rows() || !model.has_position_table(),
            "{} learns {} positions, so --eval-length cannot be {}; add --positions rope", row.attention,
            model.table_rows(), length);
    measures.push_back({fmt::format("loss_at_{}", length), length});
  }
  const auto is_rate = [](const auto& setting) { return setting.first == "lr"; };
  if (std::ranges::any_of(row.settings, is_rate) && plan.corpus.test.empty() && plan.corpus.valid.size() >= 4)
    measures.insert(measures.end(), {{first_half_loss}, {second_half_loss}});
  return measures;
}

/// Throws if the row cannot be trained.
CheckedRow check_row(const Comparison& comparison, PlannedRow& row, const Context& context) {
  if (row.train.task) {
    require(comparison.eval_lengths.empty(), "--eval-length has no meaning with --task; leave one out");
    const TaskRequest request = row.train.task_request(row.attention, context);
    check_task(request);
    const std::optional<ModelConfig> model = task_model(request);
    row.resolved = model ? model->resolved() : row.attention;
    return {.identity = listed(flag_words(row.train), " ") + " " + row.attention + " " +
                        to_string(context.device) + formulas_of_task(row.attention),
            .model = spelt_out(task_variants(request), model && model->has_position_table())};
  }
  const TrainPlan plan = plan_new_run(row.train, row.attention, context);
  const ModelConfig& model = plan.config.recipe.model;
  plan.corpus.require_windows(model.length);
  row.resolved = model.resolved();
  row.splits = plan.corpus.contents;
  row.measures = measures_for(comparison, row, plan);
  row.guessing_loss = std::log(static_cast<double>(model.vocabulary));
  const std::string inputs = inputs_of(plan.config);
  return {.identity = inputs,
          .inputs = inputs,
          .files = plan.config.fingerprint + plan.config.from_fingerprint,
          .model = spelt_out(model.variants(), model.has_position_table())};
}

std::string trial_folder_name(std::string label, std::uint64_t seed, const std::string& identity) {
  std::replace_if(
      label.begin(), label.end(),
      [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '.'; }, '-');
  return fmt::format("{:.80}-seed{}-{:012x}", label, seed, Random(0).fork(identity).word() >> 16U);
}

}  // namespace

std::string inputs_of(internal::RunConfig config) {
  // Without what differs between the seeds of a row, or between machines that train the same trial.
  config.from = "";
  config.set_data({});
  config.threads = 1;
  config.recipe.seed = 0;
  config.recipe.save_every = 0;
  // The positions as they come out, however a config came to say them.
  ModelConfig& model = config.recipe.model;
  model.attention += " " + model.resolved();
  model.trained_length = model.table_rows();
  model.trained_thetas.clear();
  config.dropout_hash = 1;  // either hash makes the same experiment
  return fmt::format("{:016x}", Random(0).fork(internal::serialised(config)).word());
}

std::map<std::string, internal::RunConfig> stored_trials(const std::string& out) {
  std::map<std::string, internal::RunConfig> found;
  std::error_code none_yet;
  for (const auto& entry : std::filesystem::directory_iterator(out + "/trials", none_yet)) {
    try {
      found.emplace(entry.path(), internal::config_of_run(entry.path()));
    } catch (const Error&) {
      continue;  // a task, or a run that has not saved yet
    }
  }
  return found;
}

Words TrialJob::train_words(Device device, Index threads, const std::string& out, const char* mode) const {
  Words words = flag_words(row->train);
  words.insert(words.begin(), "train");
  words.insert(words.end(), {"--attention", row->attention, "--seed", std::to_string(trial->seed), "--device",
                             to_string(device), "--threads", std::to_string(threads), "--out", out, mode});
  for (const std::string& word : definition_words(row->attention)) words.push_back(word);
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

  // A folder's name depends on the format of its config.json, so only the config says what the folder holds.
  std::map<std::pair<std::string, std::uint64_t>, std::string> stored;
  for (const auto& [folder, config] : stored_trials(comparison.out))
    stored[{inputs_of(config), config.recipe.seed}] = folder;
  std::vector<PlannedRow> rows;
  std::string files;
  for (const PlannedRow& setting : settings) {
    std::map<std::string, std::string> name_of_model;
    for (const std::string& name : names) {
      PlannedRow& row = rows.emplace_back(setting);
      row.attention = name;
      row.label = name + row.label;
      if (comparison.rates.contains(name)) row.train.rate = comparison.rates.at(name);
      row.is_trained_here = !comparison.trains_here || comparison.trains_here(name);
      const CheckedRow checked = check_row(comparison, row, context);
      if (rows.size() == 1) files = checked.files;
      require(checked.files == files,
              "the text or the --from run is being changed; wait until it is not, or use a copy");
      const std::string& twin = name_of_model.emplace(checked.model, name).first->second;
      require(twin == name, "'{}' and '{}' are the same model{}, {}; drop one", twin, name,
              setting.label.empty() ? "" : " at" + setting.label, internal::shortest_pattern(row.resolved));
      for (std::uint64_t seed = context.seed; seed < context.seed + comparison.seeds; ++seed) {
        std::string folder = comparison.out + "/trials/" + trial_folder_name(name, seed, checked.identity);
        const auto elsewhere = stored.find({checked.inputs, seed});
        if (elsewhere != stored.end() && !internal::path_exists(folder)) folder = elsewhere->second;
        row.trials.push_back({seed, folder, checked.inputs});
      }
    }
  }
  return rows;
}

}  // namespace tacet::apps
