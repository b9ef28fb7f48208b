// A run: a folder that holds a trained model and stands alone. docs/run-format.md describes its files.
#pragma once

#include <optional>

#include "nn/data/token_sequence.h"
#include "nn/data/tokenizer.h"
#include "nn/models/transformer.h"
#include "nn/train/recipe.h"

namespace tacet {

/// `best`: those with the lowest validation loss; the latest, if none were validated.
enum class Weights { best, latest };

struct RunOptions {
  Weights weights = Weights::best;
  Device device = Device::cpu;
  std::optional<DType> dtype;  // else f32 on the CPU, and on the GPU what the run was trained in
  /// If not empty, it replaces the run's. Tensors that the run lacks get their start values, and the position
  /// table stays.
  std::string attention;
};

struct Run {
  Recipe recipe;  // as it was trained; `model->config()` has any swapped attention
  std::unique_ptr<Transformer> model;
  /// The model may have more ids than this: spare slots, and last of all a masked model's extra id.
  std::shared_ptr<const Tokenizer> tokenizer;
};

/// Throws, naming the file, if the folder is no run, is damaged, or is of a newer format.
Run open_run(const std::string& folder, const RunOptions& options = {});

/// The text that the run was validated on. Empty for weights that were not trained here.
TokenSequence validation_tokens(const std::string& folder);

/// Makes a run of a model that was trained elsewhere. One that is there already is refused, unless `force`.
void write_run(const std::string& folder, const Transformer& model, const Tokenizer& tokenizer,
               bool force = false);

/// Whether the folder has any of a run's files.
bool holds_run(const std::string& folder);

}  // namespace tacet
