#include "apps/lab/tasks/task.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "apps/check/first_use.h"
#include "apps/lab/tasks/one_query.h"
#include "engine/check.h"
#include "engine/distributed/ranks.h"
#include "engine/io/files.h"
#include "nn/models/model_config.h"
#include "nn/runs/run_folder.h"
#include "ops/attention/core/catalogue.h"

namespace tacet::apps {
namespace {

const TaskEntry& task_named(const std::string& name) {
  const TaskEntry* entry = find_entry(task_entries(), name);
  if (entry == nullptr) {
    const std::vector<std::string> names = names_of(task_entries());
    fail("unknown task '{}'{} there are {}", name, did_you_mean(name, names), listed(names));
  }
  return *entry;
}

void check_task_variant(const TaskRequest& request) {
  if (request.layers) {
    require(request.task == "recall", "--layers has a meaning only for the task recall or mqar; drop it");
    recall_transformer(request).variants();
    return;
  }
  require(request.attention.find('/') == std::string::npos,
          "the task {} has one layer, so name one variant, not '{}'", request.task, request.attention);
  const Variant variant(request.attention);
  if (request.task != "track") return require_fits_one_query(request.task, variant);
  require(!internal::part_that(&internal::Part::reads_future, variant),
          "the task track cannot use '{}': it reads the very measurement that it should predict; "
          "morlet is the causal filter",
          variant.name());
  require(variant.name().find("dynamics=fixed") == std::string::npos,
          "on the task track afa has to learn its dynamics; drop dynamics=fixed");
}

}  // namespace

std::vector<Flag> TaskOptions::flags() {
  return {{"--outliers", &outliers, "Task track: the share of measurements with ten times the noise (0)"},
          {"--irregular", &irregular, "Task track: drop half of the measurements, and pass the time stamps"},
          {"--pairs", &pairs, "Task mqar: keys and values in a sequence (4)"},
          {"--vocabulary", &vocabulary, "Task mqar: tokens in all, half of them keys (256)"},
          {"--absent", &absent, "Task mqar: the share of asked keys that the sequence lacks (0)"}};
}

void TaskOptions::require_fit_for(const std::string& task) const {
  require(
      task == "track" || (!outliers && !irregular),
      "--outliers and --irregular have a meaning only for the task track; drop them, or give --task track");
  require(task == "mqar" || (!pairs && !vocabulary && !absent),
          "--pairs, --vocabulary and --absent have a meaning only for the task mqar; drop them, or give "
          "--task mqar");
}

const std::vector<TaskEntry>& task_entries() {
  static const std::vector<TaskEntry> entries{
      {"recall", "name the value that follows the asked key; with --layers, by a whole transformer", 1800,
       128, 3e-3, run_recall},
      {"decoy", "find the token after the key, though a look-alike of the key comes later", 2000, 128, 5e-3,
       run_decoy},
      {"abstain", "recall, but stay silent when the asked key is absent", 2000, 128, 5e-3, run_abstain},
      {"track", "predict a noisy spiral, against a Kalman filter; takes --outliers and --irregular", 1500, 16,
       1e-2, run_track},
      {"mqar",
       "recall several values through a whole transformer; takes --pairs, --absent and the model's flags",
       mqar_recipe().optimiser.steps, mqar_recipe().batch, mqar_recipe().optimiser.rate, run_mqar},
  };
  return entries;
}

void check_task(const TaskRequest& request) {
  task_named(request.task);
  require(request.steps.value_or(1) >= 1 && request.steps.value_or(1) <= 1'000'000'000,
          "--steps must be from 1 to 1000000000");
  require(request.batch.value_or(1) >= 1 && request.batch.value_or(1) <= 65536,
          "a task's --batch must be from 1 to 65536");
  require(request.rate.value_or(1) > 0, "--lr must be above 0");
  request.options.require_fit_for(request.task);
  if (request.task == "mqar") return check_mqar(request);
  const double outliers = request.options.outliers.value_or(0);
  require(outliers >= 0 && outliers <= 1, "--outliers is a share, from 0 to 1, not {}", outliers);
  check_task_variant(request);
  // In f32 one set of kernels serves every width.
  require_right_kernels(request.device, {.variants = task_variants(request),
                                         .head_width = 32,
                                         .time_stamps = request.options.irregular,
                                         .model_width = 32,
                                         .trains = true});
}

std::string formulas_of_task(const std::string& attention) {
  std::string flags;
  for (const std::string& name : split(attention, '/')) {
    const Variant variant(
        name.substr(0, name.find(':')));  // its options may belong to a part that a model adds
    if (!variant.formula().empty())
      flags += fmt::format(" --define '{}: {}'", variant.base(), variant.formula());
  }
  return flags;
}

void define_stored_formulas(const std::string& folder) {
  const std::string flags = internal::task_in(folder) + " --";
  const std::string opening = " --define '";
  for (std::size_t at = flags.find(opening); at != std::string::npos; at = flags.find(opening, at)) {
    at += opening.size();
    const std::string definition = flags.substr(at, flags.find("' --", at) - at);
    const std::size_t colon = definition.find(": ");
    const std::string name = definition.substr(0, colon);
    if (!internal::defined_formulas().contains(name))
      internal::define_base(internal::formula_base(name, definition.substr(colon + 2)));
  }
}

Json run_task(const TaskRequest& request) {
  check_task(request);
  const TaskEntry& entry = task_named(request.task);
  TaskRequest filled = request;
  filled.steps = request.steps.value_or(entry.steps);
  filled.batch = request.batch.value_or(entry.batch);
  filled.rate = request.rate.value_or(entry.rate);
  require(*filled.batch % rank_count() == 0,
          "a batch of {} does not divide among {} processes; change the batch", *filled.batch, rank_count());
  Json metrics = entry.run(filled);
  for (const auto& item : metrics.items()) {
    if (item.value().is_number() && !std::isfinite(item.value().get<double>()))
      throw std::runtime_error(fmt::format("training diverged: {} is not finite; lower --lr", item.key()));
  }
  const bool is_saved =
      metrics["ms_per_step"] == 0 && internal::path_exists(request.out + "/result.json");  // with its timings
  if (metrics["finished"] == true && !is_saved)
    save_task_file(request, "result.json", metrics.dump(2) + '\n');
  return metrics;
}

}  // namespace tacet::apps
