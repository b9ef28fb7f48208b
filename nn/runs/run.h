// Internal: a run is a folder that holds a trained model and stands alone. docs/run-format.md describes its
// files.
#pragma once

#include "nn/data/corpus.h"
#include "nn/runs/open_run.h"
#include "nn/train/recipe.h"

namespace tacet {

struct Run : OpenedRun {
  Recipe recipe;  // as it was trained; `model->config()` has any swapped attention
  internal::DataRequest data;
};

/// `open_run`, with the recipe and the names of the data.
Run load_run(const std::string& folder, const RunOptions& options = {});

/// The text that the run was validated on. Empty for weights that were not trained here.
TokenSequence validation_tokens(const std::string& folder);
/// Stores that text and the vocabulary.
void write_text_files(const std::string& folder, const Corpus& corpus);

/// Makes a run of a model that was trained elsewhere. One that is there already is refused, unless `force`.
void write_run(const std::string& folder, const Transformer& model, const Tokenizer& tokenizer,
               bool force = false);

/// Whether the folder has any of a run's files.
bool holds_run(const std::string& folder);

}  // namespace tacet
