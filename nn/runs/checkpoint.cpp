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

void Checkpoints::start(const RunFolder& folder, const Corpus& corpus) {
  folder.replace([&](const std::string& draft) {
    corpus.tokenizer->save(draft);
    save_tensors(draft + "/" + run_files::validation, {{"tokens", validation_tensor(corpus)}});
    write_state(draft, {});
  });
}

void Checkpoints::save(const RunFolder& folder, const Halt& halt) {
  folder.update([&](const std::string& draft) { write_state(draft, halt); });
  saved_step_ = model_.steps_trained();
}

void Checkpoints::write_state(const std::string& draft, const Halt& halt) const {
  write_file(draft + "/" + run_files::config, serialised(config_));
  write_file(draft + "/" + run_files::metrics, record_.metrics + halt.metrics);
  Snapshot::of(model_, halt.valid_loss).save(draft + "/" + run_files::latest);
  if (record_.best.steps > saved_step_) record_.best.save(draft + "/" + run_files::best);

  std::map<std::string, Tensor> state = optimiser_.state();
  state["loss_sum"] = Tensor::from(std::vector{record_.loss_sum}, {});
  state["loss_count"] = Tensor::from(std::vector{record_.loss_count}, {});
  state["metrics_bytes"] = Tensor::from(std::vector{static_cast<Index>(record_.metrics.size())}, {});
  save_tensors(draft + "/" + run_files::resume, state);
}

void Checkpoints::restore(const std::string& folder) {
  const std::string path = run_file(folder, run_files::resume);
  std::map<std::string, Tensor> state = load_tensors(path);
  const auto stored = [&](const std::string& name, const Shape& shape, DType dtype) {
    const Tensor& found = state[name];
    require(found && found.shape() == shape && found.dtype() == dtype,
            "'{}' does not fit its run: '{}' is not {} {}; start again from the weights with --from", path,
            name, dtype, shape);
    return found;
  };
  for (const auto& [name, tensor] : optimiser_.state())
    tensor.assign(stored(name, tensor.shape(), tensor.dtype()));
  saved_step_ = optimiser_.clock().values<Index>()[0];
  const Snapshot latest = Snapshot::load(run_file(folder, run_files::latest), model_.config());
  require(saved_step_ >= 0 && saved_step_ <= config_.recipe.optimiser.steps &&
              latest.steps.value_or(saved_step_) == saved_step_,
          "'{}' is of another step than the weights beside it; start again from those with --from", path);
  transplant(latest, model_);
  model_.set_steps_trained(saved_step_);

  record_.loss_sum = stored("loss_sum", {}, DType::f64).item();
  record_.loss_count = stored("loss_count", {}, DType::i64).values<Index>()[0];
  const std::string metrics = run_file(folder, run_files::metrics), best = run_file(folder, run_files::best);
  if (path_exists(metrics))
    record_.metrics =
        read_file(metrics).substr(0, stored("metrics_bytes", {}, DType::i64).values<Index>()[0]);
  record_.metrics.erase(record_.metrics.rfind('\n') + 1);  // a line that was cut short cannot be continued
  if (path_exists(best)) record_.best = Snapshot::load(best, model_.config());
}

}  // namespace tacet::internal
