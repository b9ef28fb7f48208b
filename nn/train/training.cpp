#include "nn/train/training.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "engine/check.h"
#include "engine/distributed/ranks.h"
#include "engine/io/files.h"
#include "nn/models/causality.h"
#include "nn/train/evaluate.h"
#include "nn/train/memory.h"
#include "ops/view.h"

namespace tacet {
namespace {

std::unique_ptr<Transformer> model_to_train(const Recipe& recipe, const Corpus& corpus, Device device) {
  recipe.check();
  corpus.require_windows(recipe.model.length);
  require(recipe.batch % (rank_count() * recipe.accumulate) == 0,
          "a batch of {} does not divide among {} processes with accumulate {}; change the batch",
          recipe.batch, rank_count(), recipe.accumulate);
  auto model = std::make_unique<Transformer>(recipe.model);
  require_memory_to_train(*model, recipe, rank_count(), device);
  model->initialise(recipe.seed, device, recipe.dtype);
  return model;
}

TrainerConfig trainer_for_rank(const internal::RunConfig& run) {
  const Recipe& recipe = run.recipe;
  TrainerConfig config{.optimiser = recipe.optimiser,
                       .seed = recipe.seed,
                       .accumulate = recipe.accumulate,
                       .first_sequence = recipe.batch / rank_count() * this_rank(),
                       .first_dropout_hash = run.dropout_hash == 1};
  if (rank_count() > 1) config.average = average_over_ranks;
  return config;
}

Index next_multiple(Index after, Index of) { return (after / of + 1) * of; }

}  // namespace

Training::Training(internal::RunConfig config, Corpus corpus, Device device)
    : config_(std::move(config)),
      corpus_(std::move(corpus)),
      model_(model_to_train(recipe_, corpus_, device)),
      batches_(recipe_, corpus_.train),
      trainer_(*model_, trainer_for_rank(config_)),
      checkpoints_(config_, *model_, trainer_.optimiser(), record_) {}

TrainingResult Training::run(const internal::RunFolder* folder, std::optional<Index> stop_after,
                             TrainingHooks hooks) {
  folder_ = folder;
  hooks_ = std::move(hooks);
  const Index steps = recipe_.optimiser.steps, end = std::min(stop_after.value_or(steps), steps);
  const Index save_every = recipe_.save_every > 0 ? recipe_.save_every : recipe_.eval_every;
  const Index stretch = model_->device() == Device::cpu ? 1 : 16;  // a GPU is left to run ahead
  TrainingResult result{.steps = model_->steps_trained()};
  std::optional<Validation> validation;  // of the weights as they are now

  while (result.steps < end && !result.interrupted) {
    const Index step = std::min({result.steps + stretch, end, next_multiple(result.steps, recipe_.eval_every),
                                 next_multiple(result.steps, save_every)});
    take_steps(step - result.steps);
    result.steps = step;
    validation.reset();
    if (step % recipe_.eval_every == 0 || step == steps) keep(*(validation = validate()));
    result.interrupted = any_rank(hooks_.interrupted && hooks_.interrupted()) && step < steps;
    if (step % save_every == 0 || step == end || result.interrupted) save_if_healthy();
  }
  if (steps_timed_ > 0) {
    result.ms_per_step = 1e3 * seconds_ / static_cast<double>(steps_timed_);
    result.tokens_per_s =
        1e3 * static_cast<double>(recipe_.batch * recipe_.model.length) / result.ms_per_step;
  }
  if (result.interrupted) return result;

  result.last = validation ? *validation : validate();
  if (folder_ != nullptr && record_.loss_count > 0)
    checkpoints_.save(*folder_, {result.last.loss, metrics_line(result.last)});
  test(result);
  return result;
}

/// Losses and norms stay on the device until the last of these steps, so the host waits only once.
void Training::take_steps(Index count) {
  const auto started = std::chrono::steady_clock::now();
  const Index first = model_->steps_trained(), share = recipe_.batch / rank_count();
  const Tensor kept = Tensor::empty({2 * count}, wide(model_->dtype()), model_->device());
  for (Index i = 0; i < count; ++i) {
    slice(kept, 0, i, 1).assign(trainer_.step(batches_.at(first + i, share * this_rank(), share)));
    slice(kept, 0, count + i, 1).assign(trainer_.optimiser().gradient_norm_on_device());
  }
  const std::vector<double> values = kept.values();  // the losses, then the norms
  seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  steps_timed_ += count;

  for (Index i = 0; i < count; ++i) {
    if (!std::isfinite(values[i])) diverge(first + i + 1, "loss");
    if (!std::isfinite(values[count + i])) diverge(first + i + 1, "gradient");
    record_.loss_sum += values[i];
    ++record_.loss_count;
  }
  const auto tokens = static_cast<double>(steps_timed_ * recipe_.batch * recipe_.model.length);
  if (hooks_.after_steps) hooks_.after_steps(first + count, values[count - 1], tokens / seconds_);
}

Validation Training::validate() {
  Validation found{model_->steps_trained(), evaluate(*model_, corpus_.valid).loss};
  if (recipe_.model.causal && reads_future(*model_))
    found.hidden_future_loss = hidden_future_loss(*model_, corpus_.valid);
  if (!std::isfinite(found.loss + found.hidden_future_loss.value_or(0)))
    diverge(found.step, "validation loss");
  found.dead_layers = dead_layers(*model_, corpus_.valid);
  if (hooks_.after_validation) hooks_.after_validation(found);
  return found;
}

/// It holds no timing, so that two runs of one seed write the same file.
std::string Training::metrics_line(const Validation& validation) const {
  std::string line = fmt::format(R"({{"step": {}, "lr": {}, "train_loss": {}, "valid_loss": {})",
                                 validation.step, trainer_.optimiser().rate_at(validation.step - 1),
                                 record_.loss_sum / static_cast<double>(record_.loss_count), validation.loss);
  if (validation.hidden_future_loss)
    line += fmt::format(R"(, "hidden_future_loss": {})", *validation.hidden_future_loss);
  return line + "}\n";
}

void Training::keep(const Validation& validation) {
  record_.metrics += metrics_line(validation);
  record_.loss_sum = 0;
  record_.loss_count = 0;
  if (validation.loss < record_.best.valid_loss.value_or(HUGE_VAL)) {
    record_.best = {};  // first, so that two copies are never held
    record_.best = internal::Snapshot::of(*model_, validation.loss).copy();
  }
}

/// A step's loss is that of the weights before it, so nothing has yet vouched for those after it.
void Training::save_if_healthy() {
  if (folder_ == nullptr) return;
  if (!std::isfinite(evaluate(*model_, corpus_.valid.part(0, recipe_.model.length + 1)).loss))
    diverge(model_->steps_trained(), "validation loss");
  checkpoints_.save(*folder_);
}

void Training::test(TrainingResult& result) {
  const bool best_is_earlier = record_.best.valid_loss.value_or(HUGE_VAL) < result.last.loss;
  result.best_valid_loss = best_is_earlier ? *record_.best.valid_loss : result.last.loss;
  if (corpus_.test.empty()) return;
  const auto put_in = [this](const internal::Snapshot& weights) {
    internal::transplant(weights, *model_);
    model_->set_steps_trained(weights.steps.value_or(model_->steps_trained()));
  };
  const internal::Snapshot latest =
      best_is_earlier ? internal::Snapshot::of(*model_).copy() : internal::Snapshot();
  if (best_is_earlier) put_in(record_.best);
  result.test_loss = evaluate(*model_, corpus_.test).loss;
  if (result.last.hidden_future_loss)
    result.test_hidden_future_loss = hidden_future_loss(*model_, corpus_.test);
  put_in(latest);
  if (!std::isfinite(*result.test_loss)) throw std::runtime_error("the loss on the test text is not finite");
}

void Training::diverge(Index step, const char* what) const {
  std::string line = fmt::format(
      "training diverged at step {}: the {} is not finite; try a lower learning rate", step, what);
  if (folder_ != nullptr) {
    internal::write_file(folder_->path() + "/" + internal::run_files::diverged,
                         fmt::format("{{\"step\": {}}}\n", step));
    line += fmt::format(". '{}' keeps the weights of step {}", folder_->path(), checkpoints_.saved_step());
  }
  throw std::runtime_error(line);
}

}  // namespace tacet
