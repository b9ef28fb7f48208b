#include "apps/lab/tasks/fit.h"

#include <nlohmann/json.hpp>

#include "apps/cli/interruption.h"
#include "apps/lab/tasks/task_run.h"
#include "engine/check.h"
#include "engine/device.h"
#include "engine/distributed/ranks.h"
#include "engine/io/files.h"
#include "nn/runs/migration.h"
#include "nn/runs/run_folder.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

/// Of the steps since the last report, or else of that report.
double recent_loss(const internal::LoopState& state) {
  if (state.loss_count > 0) return state.train_loss();
  const std::vector<std::string> lines = split(state.metrics, '\n');
  const Json last = Json::parse(lines.size() > 1 ? lines[lines.size() - 2] : "", nullptr, false);
  require(last.contains("train_loss"), "the run's metrics.jsonl is damaged; train it anew with --force");
  return last["train_loss"];
}

/// A loss can run away and still be finite. No model starts near this limit.
void require_sane_ending(const internal::LoopState& state) {
  const double loss = recent_loss(state);
  if (loss <= 1e4) return;
  throw Diverged(
      fmt::format("training diverged by step {}: the loss ended at {:.3g}; try a lower learning rate",
                  state.step, loss),
      state.step);
}

}  // namespace

AdamWConfig steady_adam(const TaskRequest& request, double decay) {
  return {.rate = *request.rate,
          .last_rate = *request.rate,
          .warm_up = 0,
          .steps = *request.steps,
          .beta2 = 0.999,
          .decay = decay,
          .clip = 0};
}

std::optional<ModelConfig> task_model(const TaskRequest& request) {
  if (!request.recipe && !request.layers) return {};
  const ModelConfig model = request.recipe ? request.recipe->model : recall_transformer(request);
  return format_of_task(request) < 3 ? internal::with_inferred_positions(model) : model;
}

std::vector<Variant> task_variants(const TaskRequest& request) {
  const std::optional<ModelConfig> model = task_model(request);
  return model ? model->variants() : std::vector{Variant(request.attention)};
}

Json fit_task(const TaskRequest& request, const Parameters& parameters, const AdamWConfig& optimiser,
              const std::function<NamedTensors(Random&, Index step)>& draw, const internal::Loss& loss) {
  AdamW adam(parameters, optimiser);
  return fit_task(request, parameters, adam, draw, loss);
}

Json fit_task(const TaskRequest& request, const Parameters& parameters, Optimiser& optimiser,
              const std::function<NamedTensors(Random&, Index step)>& draw, const internal::Loss& loss) {
  reset_peak_memory(request.device);
  const Index own_batch = *request.batch / rank_count();
  internal::StepConfig config{.first_sequence = own_batch * this_rank()};
  if (rank_count() > 1) config.average = average_over_ranks;
  internal::TrainingStep take_step(parameters, loss, optimiser, config);
  TaskRun run(request, parameters, optimiser);
  internal::LoopState state = run.start();

  const bool uses_formulas = std::ranges::any_of(
      task_variants(request), [](const Variant& variant) { return !variant.formula().empty(); });
  internal::Loop loop{.steps = *request.steps,
                      .stop_after = request.stop_after,
                      .report_every = std::clamp<Index>(*request.steps / 50, 1, 100),
                      .save_every = 1000,
                      .uses_formulas = uses_formulas,
                      .interrupted = request.interrupted};
  loop.take_step = [&](Index step) {
    Random random = Random(request.seed).fork("batches").fork(step);
    NamedTensors batch = draw(random, step);
    for (auto& [name, x] : batch) x = slice(x, 0, config.first_sequence, own_batch);
    return take_step(step, batch);
  };
  loop.report = [&] {
    if (request.progress) request.progress(state.step, loop.steps, state.train_loss());
    return Json{{"step", state.step}, {"train_loss", state.train_loss()}}.dump() + '\n';
  };
  loop.save = [&] { run.save(state); };
  internal::LoopResult done;
  try {
    done = internal::run_loop(loop, optimiser, state);
    if (state.step == loop.steps) require_sane_ending(state);
  } catch (const Diverged& diverged) {
    save_task_file(request, internal::run_files::diverged, fmt::format("{{\"step\": {}}}\n", diverged.step));
    throw;
  }
  if (done.interrupted)
    throw interrupted_at(state.step, "repeat the command with --resume --out " + request.out);

  const std::optional<ModelConfig> model = task_model(request);
  return {{"resolved", model ? model->resolved() : request.attention},
          {"train_loss", recent_loss(state)},
          {"steps", state.step},
          {"finished", state.step == loop.steps},
          {"parameters", parameters.count()},
          {"ms_per_step", done.ms_per_step},
          {"peak_mib", static_cast<double>(memory_use(request.device).peak) / (1 << 20)},
          {"device", to_string(request.device)}};
}

StepInputs test_inputs(const TaskRequest& request, const NamedTensors& batch) {
  StepInputs inputs{.step = *request.steps};
  for (const auto& [name, x] : batch) inputs.batch[name] = to_device(x, request.device);
  return inputs;
}

void save_task_file(const TaskRequest& request, const std::string& name, const std::string& text) {
  if (!request.out.empty() && this_rank() == 0) internal::write_file(request.out + "/" + name, text);
}

}  // namespace tacet::apps
