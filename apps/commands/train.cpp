// `tacet train`: one model, on a text or a task.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "apps/cli/definitions.h"
#include "apps/cli/interruption.h"
#include "apps/cli/progress.h"
#include "apps/cli/run_flags.h"
#include "apps/cli/train_plan.h"
#include "apps/lab/tasks/task.h"
#include "apps/lab/train_report.h"
#include "apps/report/table.h"
#include "engine/check.h"
#include "engine/device.h"
#include "engine/distributed/ranks.h"
#include "engine/io/files.h"
#include "nn/models/causality.h"
#include "nn/train/training.h"

namespace tacet::apps {
namespace {

/// False if something of that name exists.
bool make_new_folder(const std::string& path) {
  std::error_code error;
  const bool made = std::filesystem::create_directory(path, error);
  require(!error || error == std::errc::file_exists,
          "cannot make '{}' for the run: {}; name another folder with --out", path, error.message());
  return made;
}

/// Where a run is saved when no --out names a folder: the first of runs/train-1, runs/train-2, … that does
/// not exist. Making it is what claims it, so commands that start together get one each. Under a launcher
/// every rank must construct one, and all get the same path.
class NewRunFolder {
 public:
  NewRunFolder() {
    const bool writes = this_rank() == 0;
    made_parent_ = writes && make_new_folder(parent);
    for (Index number = 1; !any_rank(made_folder_); ++number) {
      path_ = fmt::format("{}/train-{}", parent, number);
      made_folder_ = writes && make_new_folder(path_);
    }
  }
  /// Removes what it made, if nothing was saved there.
  ~NewRunFolder() {
    std::error_code not_empty;
    if (made_folder_) std::filesystem::remove(path_, not_empty);
    if (made_parent_) std::filesystem::remove(parent, not_empty);
  }
  NewRunFolder(const NewRunFolder&) = delete;
  NewRunFolder& operator=(const NewRunFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  static constexpr const char* parent = "runs";
  std::string path_;
  bool made_folder_ = false, made_parent_ = false;
};

/// The result's numbers, for people.
std::string result_table(const Json& result) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& item : result.items()) {
    if (item.value().is_number_float()) {
      const double value = item.value().get<double>();
      rows.push_back({item.key(), fmt::format("{:.{}f}", value, std::abs(value) < 1000 ? 4 : 0)});
    }
    if (item.value().is_number_integer()) rows.push_back({item.key(), item.value().dump()});
  }
  return format_table(rows);
}

/// Shows the progress and each validation. Each warning comes once.
TrainingResult train_in_view(Training& training, const internal::RunFolder* folder, Index steps,
                             std::optional<Index> stop_after, TrainingHooks hooks) {
  const Transformer& model = training.model();
  Progress progress("step", std::min(steps, stop_after.value_or(steps)), model.steps_trained());
  bool leak_named = model.config().causal && reads_future(model);
  if (leak_named) warn(future_warning(model));
  std::set<Index> dead_named;
  hooks.after_steps = [&](Index step, double loss, double tokens_per_s) {
    progress.update(step, fmt::format("loss {:.3f}  {:.0f} tokens/s", loss, tokens_per_s));
  };
  hooks.after_validation = [&](const Validation& found) {
    progress.clear();
    const std::optional<double> hidden = found.hidden_future_loss;
    note(fmt::format("step {}: valid_loss {:.4f}{}", found.step, found.loss,
                     hidden ? fmt::format(", but hidden_future_loss {:.4f}", *hidden) : ""));
    if (hidden && !std::exchange(leak_named, true)) warn(future_warning(model));
    for (const Index layer : found.dead_layers) {
      if (!dead_named.insert(layer).second) continue;
      warn(fmt::format(
          "all rows of layer {} are dead, so its attention no longer learns; start τ lower or let p "
          "rise slowly, with the options `start` and `warm`, as in pn_fir_tau:start=-1:warm=1200",
          layer));
    }
  };
  return training.run(folder, stop_after, hooks);
}

class TrainCommand final : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own{
        {"--attention", &attention_, "A variant, or one for each layer joined by /; see `tacet list` (sm)"},
        {"--out", &out_, "The folder that receives the run (a new one under runs/)"},
        {"--resume", &resume_, "Continue the run in --out from its last save"},
        {"--force", &force_, "Replace the run in --out"},
        {"--stop-after", &stop_after_, "Halt at this step, keeping the schedule of --steps"}};
    return joined({own, train_.flags()});
  }

  Json run(const Context& context) override {
    require(out_ != "", "--out needs the name of a folder");
    require(!resume_ || out_, "--resume needs --out, to name the run");
    require(!resume_ || !force_, "--resume continues a run and --force replaces it; give only one");
    require(stop_after_.value_or(1) >= 1, "--stop-after must be 1 or more, not {}", stop_after_.value_or(1));
    const Stopwatch watch;
    TrainPlan plan = make_plan(context);
    reset_peak_memory(plan.config.device);
    const Interruption interruption;
    Json result = plan.config.is_task() ? train_on_task(plan.config) : train_on_text(plan);
    if (this_rank() != 0) return {};
    result["seconds"] = watch.seconds();
    const std::string& out = out_.value();
    result["out"] = out;
    if (result["finished"] == false)
      note(fmt::format("halted before the end; continue with `tacet train --resume --out {}`", out));
    write_train_report(out, internal::shortest_pattern(result["resolved"]));
    context.print(fmt::format("{}saved in {}\n", result_table(result), out));
    return result;
  }

 private:
  TrainPlan make_plan(const Context& context) {
    resume_ = finds_run_to_resume();
    if (this_rank() == 0 && out_ && !resume_) internal::require_room_for_run(*out_, force_);
    TrainPlan plan = resume_ ? plan_resumed_run(out_.value(), train_, attention_, context)
                             : plan_new_run(train_, attention_, context);
    if (this_rank() != 0) return plan;
    warn_of_idle_formulas(plan.config.recipe.model.variants());
    if (train_.from && !resume_)
      warn_of_changed_tensors(internal::config_of_run(*train_.from).recipe.model, plan.config.recipe.model);
    std::ranges::for_each(plan.corpus.warnings, warn_unless_refused);
    return plan;
  }

  /// Restores the run, or makes its folder and its first save. This waits until the model has been built, so
  /// that a refused command makes nothing. Returns null on a rank that does not write.
  const internal::RunFolder* open_run(auto& training) {
    if (resume_) training.restore(out_.value());
    wait_for_ranks();  // none is still reading a run that --force replaces
    if (!out_) out_ = new_folder_.emplace().path();
    if (this_rank() != 0) return nullptr;
    if (!folder_) folder_.emplace(*out_);
    if (!resume_) {
      internal::require_room_for_run(*out_, force_);  // again, now that no other process can come between
      training.start_run(*folder_);
    }
    note("saving in " + *out_);
    return &*folder_;
  }

  std::runtime_error interrupted_at(Index step) const {
    return std::runtime_error(
        fmt::format("interrupted at step {}; it is saved: continue with `tacet train --resume --out {}`",
                    step, out_.value()));
  }

  Json train_on_task(const internal::RunConfig& config) {
    std::optional<Progress> progress;
    TaskRun run{config, stop_after_, {.interrupted = Interruption::requested}};
    run.open = [&](internal::Checkpoints& checkpoints) { return open_run(checkpoints); };
    run.hooks.after_steps = [&](Index done, double loss, double) {
      if (!progress) progress.emplace("step", config.recipe.optimiser.steps, done);
      if (this_rank() == 0) progress->update(done, fmt::format("loss {:.3f}", loss));
    };
    Json result = task_named(config.task.name).run(run);
    if (any_rank(Interruption::requested()) && result["finished"] == false)
      throw interrupted_at(result["steps"]);
    return result;
  }

  Json train_on_text(TrainPlan& plan) {
    Training training(plan.config, plan.corpus, plan.config.device);
    internal::transplant(std::exchange(plan.start, {}), training.model());
    const TrainingResult result = train(training, plan, open_run(training));
    if (result.interrupted) throw interrupted_at(result.steps);
    return summary(result, training.model(), plan.config.recipe);
  }

  /// A run that was killed before its first save left nothing, and the same command must then start it.
  bool finds_run_to_resume() {
    if (!resume_) return false;
    if (this_rank() == 0 && internal::is_folder(*out_)) folder_.emplace(*out_);
    if (any_rank(folder_ && holds_run(*out_))) return true;
    const std::vector<Flag> how = train_.flags();
    require(attention_ || std::any_of(how.begin(), how.end(), flag_is_given),
            "'{}' holds no run to resume; check the name, or repeat the command that began it", *out_);
    return false;
  }

  TrainingResult train(Training& training, const TrainPlan& plan, const internal::RunFolder* folder) const {
    const TrainingHooks hooks{
        .interrupted = Interruption::requested,
        .validates_start = !plan.config.from.empty() && training.model().steps_trained() == 0};
    if (this_rank() != 0) return training.run(nullptr, stop_after_, hooks);

    const Transformer& model = training.model();
    const Index steps = plan.config.recipe.optimiser.steps;
    note(fmt::format("training {} ({} parameters) on {} ({} tokens, from a vocabulary of {}), in {} on {}",
                     internal::shortest_pattern(model.config().resolved()), model.parameters().count(),
                     plan.corpus.name, plan.corpus.train.size(), plan.corpus.tokenizer->size(), model.dtype(),
                     describe(model.device())));
    note(plan.corpus.contents);
    if (resume_) note(fmt::format("continuing from step {} of {}", model.steps_trained(), steps));
    return train_in_view(training, folder, steps, stop_after_, hooks);
  }

  /// `text_metrics` declares these numbers.
  static Json summary(const TrainingResult& result, const Transformer& model, const Recipe& recipe) {
    Json json{{"attention", recipe.model.attention},
              {"resolved", recipe.model.resolved()},
              {"steps", result.steps},
              {"finished", result.steps == recipe.optimiser.steps},
              {"valid_loss", result.last.loss}};
    if (result.start_loss) json["start_valid_loss"] = *result.start_loss;
    if (result.last.hidden_future_loss) json["hidden_future_loss"] = *result.last.hidden_future_loss;
    json["best_valid_loss"] = result.best_valid_loss;
    if (result.test_loss) json["test_loss"] = *result.test_loss;
    if (result.test_hidden_future_loss) json["test_hidden_future_loss"] = *result.test_hidden_future_loss;
    json["parameters"] = model.parameters().count();
    json["ms_per_step"] = result.ms_per_step;
    json["tokens_per_s"] = result.tokens_per_s;
    json["peak_mib"] = static_cast<double>(memory_use(model.device()).peak) * 0x1p-20;
    json["device"] = to_string(model.device());
    json["dtype"] = to_string(model.dtype());
    return json;
  }

  TrainFlags train_;
  std::optional<std::string> attention_, out_;
  std::optional<Index> stop_after_;
  bool resume_ = false, force_ = false;
  std::optional<NewRunFolder> new_folder_;
  std::optional<internal::RunFolder> folder_;
};

}  // namespace

std::unique_ptr<Command> train_command() { return std::make_unique<TrainCommand>(); }

}  // namespace tacet::apps
