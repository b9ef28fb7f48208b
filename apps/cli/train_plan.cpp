#include "apps/cli/train_plan.h"

#include <algorithm>
#include <filesystem>

#include "apps/check/first_use.h"
#include "apps/cli/definitions.h"
#include "apps/cli/flag_values.h"
#include "apps/lab/tasks/task.h"
#include "engine/check.h"
#include "engine/device.h"
#include "engine/distributed/ranks.h"
#include "nn/readers/byte_stream.h"
#include "nn/runs/migration.h"
#include "nn/train/presets.h"

namespace tacet::apps {
namespace {

constexpr Index fine_tuning_length = 256;

/// So that a run can be resumed from any working folder.
std::string full_path(const std::optional<std::string>& path, const char* flag) {
  if (!path) return "";
  require(!path->empty(), "{} needs a path", flag);
  return std::filesystem::absolute(*path).string();
}

/// A pipe's name will mean nothing later, so a run keeps "-" for any.
internal::DataRequest with_full_paths(internal::DataRequest request) {
  for (std::vector<std::string>* paths : {&request.data, &request.valid, &request.test}) {
    for (std::string& path : *paths) {
      if (!path.empty()) path = internal::is_pipe(path) ? "-" : full_path(path, "--data");
    }
  }
  return request;
}

internal::DataRequest data_of_flags(const TrainFlags& flags) {
  internal::DataRequest request = flags.data_request();
  require(!request.pipe() || rank_count() == 1,
          "every process reads the data, and a pipe can be read only once; save it to a file");
  return request;
}

/// The run's data, or the same in another place, where it may have been compressed since.
internal::DataRequest data_to_resume(const std::string& folder, const internal::RunConfig& config,
                                     const TrainFlags& flags) {
  internal::DataRequest request = config.data;
  const internal::DataRequest given = data_of_flags(flags);
  const auto choose = [&](std::vector<std::string>& paths, const std::vector<std::string>& named,
                          const char* flag) {
    require(!named.empty() || std::count(paths.begin(), paths.end(), "-") == 0,
            "'{}' was trained on a pipe; give the same text again with {}", folder, flag);
    if (!named.empty()) paths = named;
  };
  choose(request.data, given.data, "--data");
  choose(request.valid, given.valid, "--valid");
  choose(request.test, given.test, "--test");
  if (flags.format) request.format = given.format;
  if (flags.splits) request.splits = given.splits;
  if (flags.text_key) request.text_key = given.text_key;
  return request;
}

Corpus with_documents(Corpus corpus, const Recipe& recipe) {
  if (recipe.documents == Documents::separate) corpus.separate_documents();
  return corpus;
}

/// Throws, with advice, unless `data` gives the tokens that the run was trained on.
Corpus corpus_to_resume(const std::string& folder, const internal::RunConfig& config,
                        const internal::DataRequest& data) {
  const std::shared_ptr<const Tokenizer> tokenizer = internal::tokenizer_of_run(folder, config.recipe);
  Corpus corpus = with_documents(internal::load_requested_corpus(data, tokenizer), config.recipe);
  require(
      corpus.fingerprint() == config.fingerprint,
      "{} is not the text that '{}' was trained on; name that with --data, or begin a new run with --from. "
      "An earlier release may have read the same files differently: try --format text or --splits none",
      corpus.name, folder);
  return corpus;
}

/// The flags over `base`, with the device's usual type.
Recipe new_recipe(Recipe base, const TrainFlags& flags, const Context& context) {
  base.seed = context.seed;
  base.dtype = default_dtype(context.device);
  Recipe recipe = flags.applied_to(std::move(base));
  require(recipe.optimiser.steps > 0, "{} sets no number of steps; give --steps",
          flags.preset ? "the preset " + *flags.preset : flags.from.value_or(""));
  return recipe;
}

void plan_from_scratch(TrainPlan& plan, const TrainFlags& flags, const std::optional<std::string>& attention,
                       const Context& context) {
  plan.config.preset = flags.preset.value_or(presets().front().name);
  Recipe& recipe = plan.config.recipe = new_recipe(find_preset(plan.config.preset).recipe, flags, context);
  recipe.model.attention = attention.value_or(recipe.model.attention);
  const Index slots = recipe.model.vocabulary;
  recipe.model.vocabulary = 2;  // a stand-in: a slip in the flags should not wait for a long text to be read
  recipe.check();
  plan.corpus =
      with_documents(internal::load_requested_corpus(data_of_flags(flags), recipe.tokenizer), recipe);
  if (plan.corpus.tokenizer->kind() == "ids") {
    require(flags.tokenizer != "char" && flags.tokenizer != "word",
            "token files hold no text to draw --tokenizer {} from; leave that flag out, or {}",
            recipe.tokenizer, advice().name_file_tokenizer);
    if (!flags.tokenizer) recipe.tokenizer = "ids";
  }
  recipe.model.vocabulary = std::max(slots, plan.corpus.tokenizer->size() + (recipe.model.causal ? 0 : 1));
}

/// The model and its vocabulary are the run's. Its training is the run's too, unless a preset is named.
void plan_from_run(TrainPlan& plan, const TrainFlags& flags, const std::optional<std::string>& attention,
                   const Context& context) {
  const std::string& folder = flags.from.value();
  const internal::RunConfig source = internal::config_of_run(folder);
  require(!flags.data.values.empty(),
          "--from takes the weights of '{}', but not its text; name a text with --data", folder);
  const Recipe& trained = source.recipe;
  plan.config.preset = flags.preset.value_or("");
  Recipe base = flags.preset ? find_preset(*flags.preset).recipe : trained;
  base.model = internal::with_attention(trained.model, attention.value_or(trained.model.attention));
  if (base.model.has_position_table()) base.model.trained_length = trained.model.table_rows();
  base.objective = trained.objective;
  base.tokenizer = trained.tokenizer;
  // An imported model's length is the most that it can read, which is far more than most machines can train
  // on.
  const bool is_imported = source.fingerprint.empty();
  if (is_imported && !flags.length && !base.model.has_position_table() &&
      base.model.length > fine_tuning_length) {
    base.model.length = fine_tuning_length;
    note(fmt::format("training on windows of {} tokens; --length gives others", fine_tuning_length));
  }
  const Recipe& recipe = plan.config.recipe = new_recipe(base, flags, context);

  TrainFlags fixed{.tokenizer = flags.tokenizer,
                   .objective = flags.objective,
                   .layers = flags.layers,
                   .heads = flags.heads,
                   .kv_heads = flags.kv_heads,
                   .width = flags.width,
                   .norm = flags.norm,
                   .mlp = flags.mlp,
                   .qk_norm = flags.qk_norm,
                   .positions = flags.positions == "auto" ? std::nullopt : flags.positions,
                   .mlp_width = flags.mlp_width,
                   .head_width = flags.head_width};
  const std::string change =
      internal::first_difference({TrainFlags().applied_to(base)}, {fixed.applied_to(base)});
  require(change.empty(), "'{}' has {}, and --from keeps its model; leave that flag out", folder, change);
  require(recipe.model.length <= trained.model.table_rows() || !trained.model.has_position_table(),
          "'{}' has learned {} positions; give a --length of at most that", folder,
          trained.model.table_rows());
  recipe.check();
  plan.start = internal::Snapshot::load(internal::weights_file(folder, RunWeights::best),
                                        Transformer(trained.model).parameters());
  plan.config.from_fingerprint = plan.start.fingerprint();
  const std::shared_ptr<const Tokenizer> tokenizer = internal::tokenizer_of_run(folder, trained);
  plan.corpus = with_documents(internal::load_requested_corpus(data_of_flags(flags), tokenizer), recipe);
}

/// Sums are taken in another order on other hardware, so the same bits need the same device and threads.
void return_to_hardware(internal::RunConfig& config, const Context& context) {
  const Device device = config.device == Device::cpu && !context.device_given ? Device::cpu : context.device;
  if (!context.threads_given && config.threads >= 1 && config.threads < threads())
    set_threads(static_cast<int>(config.threads));
  if (device != config.device || (device == Device::cpu && threads() != config.threads))
    warn(fmt::format(
        "the run began on {} with --threads {}, so its last bits may differ from an unbroken one's",
        config.device, config.threads));
  config.device = device;
  config.threads = threads();
}

void require_right_training(const internal::RunConfig& config) {
  GpuUse use = use_of_model(config.recipe.model, config.recipe.dtype, true);
  use.masking = config.recipe.documents == Documents::separate;
  use.time_stamps = config.task.irregular;
  require_right_kernels(config.device, use);
}

/// The setting of the run that the flags would change, as in "width 64, not 128". Empty if there is none.
std::string change_of_course(const internal::RunConfig& config, const TrainFlags& flags,
                             const std::optional<std::string>& attention, const Context& context) {
  if (flags.task && flags.task != config.task.name)
    return config.is_task() ? "--task " + config.task.name : "no --task";
  require_flags_fit(flags, config.task.name);
  if (flags.from && config.from.empty()) return "no --from";
  if (const std::string name = redefined_in(config.recipe.model); !name.empty())
    return fmt::format("another formula '{}' than --define gives", name);
  if (flags.preset && *flags.preset != config.preset)
    return fmt::format("preset '{}', not '{}'", config.preset, *flags.preset);
  internal::RunConfig wanted{flags.applied_to(config.recipe), flags.applied_to(config.task)};
  wanted.recipe.model.attention = attention.value_or(config.recipe.model.attention);
  if (context.seed_given) wanted.recipe.seed = context.seed;
  return internal::first_difference(config, wanted);
}

}  // namespace

internal::RunConfig stored_config(const std::string& folder) {
  const std::optional<internal::FormerTask> former = internal::former_task_in(folder);
  if (!former) return internal::config_of_any_run(folder);
  TrainFlags flags;
  std::string attention;
  Index seed = 0;
  std::vector<Flag> known = flags.flags();
  known.insert(known.end(), {{"--attention", &attention}, {"--seed", &seed}});
  for (const Flag& flag : known) {
    if (former->flags.contains(flag.name)) store_values(flag, {former->flags.at(flag.name)});
  }
  internal::RunConfig config = task_config(flags, attention, seed);
  ModelConfig& model = config.recipe.model;
  model.formulas = former->formulas;
  model = internal::upgraded_model(internal::with_own_formulas(model), former->format);
  config.device = former->device;
  config.threads = former->threads;
  return config;
}

TrainPlan plan_new_run(const TrainFlags& flags, const std::optional<std::string>& attention,
                       const Context& context) {
  require_flags_fit(flags, flags.task.value_or(""));
  flags.require_files_to_read();
  TrainPlan plan{{.from = full_path(flags.from, "--from"), .data = with_full_paths(flags.data_request())}};
  if (flags.task) {
    plan.config = task_config(flags, attention.value_or("sm"), context.seed);
    check_task(plan.config);
  } else if (flags.from) {
    plan_from_run(plan, flags, attention, context);
  } else {
    plan_from_scratch(plan, flags, attention, context);
  }
  plan.config.recipe.model = internal::with_own_formulas(plan.config.recipe.model);
  if (!flags.task) plan.config.fingerprint = plan.corpus.fingerprint();
  plan.config.device = context.device;
  plan.config.threads = threads();
  require_right_training(plan.config);
  return plan;
}

TrainPlan plan_resumed_run(const std::string& folder, const TrainFlags& flags,
                           const std::optional<std::string>& attention, const Context& context) {
  TrainPlan plan{stored_config(folder)};
  internal::RunConfig& config = plan.config;
  require(config.is_task() || !config.fingerprint.empty(),
          "'{}' was not trained here, so it cannot be resumed; start from it with --from", folder);
  // These two change no weight.
  config.recipe.eval_every = flags.eval_every.value_or(config.recipe.eval_every);
  config.recipe.save_every = flags.save_every.value_or(config.recipe.save_every);
  const std::string change = change_of_course(config, flags, attention, context);
  require(change.empty(), "'{}' was started with {}; leave that flag out, or begin a new run{}", folder,
          change, config.is_task() ? "" : "; if the model stays the same, --from keeps its weights");

  if (config.is_task()) {
    check_task(config);
  } else {
    const internal::DataRequest data = data_to_resume(folder, config, flags);
    config.data = with_full_paths(data);
    plan.corpus = corpus_to_resume(folder, config, data);
  }
  return_to_hardware(config, context);
  require_right_training(config);
  return plan;
}

}  // namespace tacet::apps
