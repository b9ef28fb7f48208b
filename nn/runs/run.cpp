#include "nn/runs/run.h"

#include <algorithm>

#include "engine/check.h"
#include "engine/device.h"
#include "engine/io/files.h"
#include "engine/io/safetensors.h"
#include "nn/runs/run_config.h"
#include "nn/runs/run_folder.h"
#include "nn/runs/weights.h"
#include "nn/train/memory.h"
#include "ops/view.h"

namespace tacet {

using internal::run_file;
namespace run_files = internal::run_files;

Run load_run(const std::string& folder, const RunOptions& options) {
  const internal::RunConfig stored = internal::config_of_run(folder);
  const Recipe& recipe = stored.recipe;
  const ModelConfig config =
      options.attention.empty() ? recipe.model : internal::with_attention(recipe.model, options.attention);
  const DType dtype =
      options.dtype.value_or(default_dtype(options.device) == DType::f32 ? DType::f32 : recipe.dtype);
  Run run{{std::make_unique<Transformer>(config), internal::tokenizer_of_run(folder, recipe)},
          recipe,
          stored.data};
  const auto trained = internal::Snapshot::load(internal::weights_file(folder, options.weights),
                                                Transformer(recipe.model).parameters());
  require_memory_to_run(*run.model, 1, options.device);
  run.model->initialise_from(internal::fitting_weights(trained, *run.model), recipe.seed, options.device,
                             dtype);
  run.model->set_steps_trained(trained.steps.value_or(recipe.optimiser.steps));
  return run;
}

OpenedRun open_run(const std::string& folder, const RunOptions& options) {
  Run run = load_run(folder, options);
  return {std::move(run.model), run.tokenizer};
}

TokenSequence validation_tokens(const std::string& folder) {
  const Index vocabulary = internal::config_of_run(folder).recipe.model.vocabulary;
  const std::string path = run_file(folder, run_files::validation);
  if (!internal::path_exists(path)) return {};
  std::map<std::string, Tensor> tensors = load_tensors(path);
  const Tensor& stored = tensors["tokens"];
  require(stored && !is_float(stored.dtype()), "'{}' is damaged: it has no integer 'tokens'", path);
  const std::vector<std::int32_t> ids = stored.values<std::int32_t>();
  require(std::all_of(ids.begin(), ids.end(), [=](std::int32_t id) { return id >= 0 && id < vocabulary; }),
          "'{}' is damaged: it has ids outside the vocabulary of {}", path, vocabulary);
  TokenSequence tokens(ids, vocabulary);
  if (!tensors.contains("document_starts")) return tokens;
  const std::vector<Index> starts = tensors["document_starts"].values<Index>();
  require(std::is_sorted(starts.begin(), starts.end()), "'{}' is damaged: its documents are out of order",
          path);
  for (const Index start : starts) tokens.start_document(start);
  return tokens;
}

void write_text_files(const std::string& folder, const Corpus& corpus) {
  corpus.tokenizer->save(folder);
  // Filled in pieces: an i32 copy of a large text's split would be four times its size.
  const Index size = corpus.valid.size(), piece = 1 << 20;
  const Tensor tokens = Tensor::empty({size}, corpus.tokenizer->size() <= 256 ? DType::u8 : DType::i32);
  for (Index first = 0; first < size; first += piece) {
    const Index count = std::min(piece, size - first);
    slice(tokens, 0, first, count).assign(Tensor::from(corpus.valid.ids(first, count), {count}));
  }
  std::map<std::string, Tensor> validation{{"tokens", tokens}};
  if (const std::vector<Index> starts = corpus.valid.document_starts(); !starts.empty())
    validation["document_starts"] = Tensor::from(starts, {std::ssize(starts)});
  save_tensors(folder + "/" + run_files::validation, validation);
}

void write_run(const std::string& folder, const Transformer& model, const Tokenizer& tokenizer, bool force) {
  // What `train --from` starts with: a rate fit for fine-tuning, and steps left for the user to set.
  const Recipe recipe{.model = model.config(),
                      .optimiser = {.rate = 1e-4, .last_rate = 1e-5, .steps = 0},
                      .objective = model.config().causal ? Objective::next : Objective::masked,
                      .tokenizer = tokenizer.kind()};
  internal::require_room_for_run(folder, force);
  const internal::RunFolder locked(folder);
  internal::require_room_for_run(folder, force);  // another process may have come between
  locked.replace([&](const std::string& draft) {
    internal::write_file(draft + "/" + run_files::config, internal::serialised({recipe}));
    tokenizer.save(draft);
    internal::Snapshot::of(model).save(draft + "/" + run_files::latest);
  });
}

}  // namespace tacet
