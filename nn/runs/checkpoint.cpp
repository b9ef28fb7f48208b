#include "nn/runs/checkpoint.h"

#include <algorithm>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/safetensors.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// Filled in pieces: an i32 copy of a large text's split would be four times its size.
Tensor validation_tensor(const Corpus& corpus) {
  const Index size = corpus.valid.size(), piece = 1 << 20;
  Tensor tokens = Tensor::empty({size}, corpus.tokenizer->size() <= 256 ? DType::u8 : DType::i32);
  for (Index first = 0; first < size; first += piece) {
    const Index count = std::min(piece, size - first);
    slice(tokens, 0, first, count).assign(Tensor::from(corpus.valid.ids(first, count), {count}));
  }
  return tokens;
}

}  // namespace

void save_progress(const std::string& draft, const LoopState& state, const Optimiser& optimiser,
                   const std::string& more_metrics) {
  write_file(draft + "/" + run_files::metrics, state.metrics + more_metrics);
  if (!state.log.empty()) write_file(draft + "/" + run_files::log, state.log);
  std::map<std::string, Tensor> tensors = optimiser.state();
  tensors["loss_sum"] = Tensor::from(std::vector{state.loss_sum}, {});
  tensors["loss_count"] = Tensor::from(std::vector{state.loss_count}, {});
  tensors["metrics_bytes"] = Tensor::from(std::vector{static_cast<Index>(state.metrics.size())}, {});
  save_tensors(draft + "/" + run_files::resume, tensors);
}

LoopState restore_progress(const std::string& folder, const Optimiser& optimiser, Index steps,
                           std::optional<Index> weights_step, std::string_view advice) {
  const std::string path = run_file(folder, run_files::resume);
  std::map<std::string, Tensor> tensors = load_tensors(path);
  const auto stored = [&](const std::string& name, const Shape& shape, DType dtype) {
    const Tensor& found = tensors[name];
    require(found && found.shape() == shape && found.dtype() == dtype,
            "'{}' does not fit its run: '{}' is not {} {}; {}", path, name, dtype, shape, advice);
    return found;
  };
  for (const auto& [name, tensor] : optimiser.state())
    tensor.assign(stored(name, tensor.shape(), tensor.dtype()));
  LoopState state{.step = optimiser.clock().values<Index>()[0],
                  .loss_sum = stored("loss_sum", {}, DType::f64).item(),
                  .loss_count = stored("loss_count", {}, DType::i64).values<Index>()[0]};
  require(state.step >= 0 && state.step <= steps && weights_step.value_or(state.step) == state.step,
          "'{}' is of another step than the weights beside it; {}", path, advice);

  const std::string metrics = run_file(folder, run_files::metrics);
  if (path_exists(metrics))
    state.metrics = read_file(metrics).substr(0, stored("metrics_bytes", {}, DType::i64).values<Index>()[0]);
  state.metrics.erase(state.metrics.rfind('\n') + 1);  // a line that was cut short cannot be continued
  if (const std::string log = run_file(folder, run_files::log); path_exists(log)) state.log = read_file(log);
  state.log.erase(state.log.rfind('\n') + 1);
  return state;
}

void Checkpoints::start(const RunFolder& folder, const Corpus& corpus) {
  folder.replace([&](const std::string& draft) {
    corpus.tokenizer->save(draft);
    std::map<std::string, Tensor> validation{{"tokens", validation_tensor(corpus)}};
    if (const std::vector<Index> starts = corpus.valid.document_starts(); !starts.empty())
      validation["document_starts"] = Tensor::from(starts, {std::ssize(starts)});
    save_tensors(draft + "/" + run_files::validation, validation);
    write_state(draft, {});
  });
}

void Checkpoints::save(const RunFolder& folder, const Halt& halt) {
  folder.update([&](const std::string& draft) { write_state(draft, halt); });
  saved_step_ = model_.steps_trained();
  saved_best_step_ = record_.best.steps;
}

void Checkpoints::write_state(const std::string& draft, const Halt& halt) const {
  write_file(draft + "/" + run_files::config, serialised(config_));
  Snapshot::of(model_, halt.valid_loss).save(draft + "/" + run_files::latest);
  if (record_.best.steps != saved_best_step_) record_.best.save(draft + "/" + run_files::best);
  save_progress(draft, record_, optimiser_, halt.metrics);
}

void Checkpoints::restore(const std::string& folder) {
  const Snapshot latest = Snapshot::load(run_file(folder, run_files::latest), model_.config());
  record_ = {restore_progress(folder, optimiser_, config_.recipe.optimiser.steps, latest.steps,
                              advice().begin_from_weights)};
  saved_step_ = record_.step;
  transplant(latest, model_);
  model_.set_steps_trained(saved_step_);
  const std::string best = run_file(folder, run_files::best);
  if (path_exists(best)) record_.best = Snapshot::load(best, model_.config());
  saved_best_step_ = record_.best.steps;
}

}  // namespace tacet::internal
