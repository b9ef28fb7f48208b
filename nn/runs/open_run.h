// Opening a run: the folder that `tacet train --out` or `tacet import` wrote.
#pragma once

#include <optional>

#include "nn/models/transformer.h"
#include "nn/tokenizers/tokenizer.h"

namespace tacet {

/// `best`: those with the lowest validation loss; the latest, if none were validated.
enum class RunWeights { best, latest };

struct RunOptions {
  RunWeights weights = RunWeights::best;
  Device device = Device::cpu;
  std::optional<DType> dtype;  // else f32 on the CPU, and on the GPU what the run was trained in
  /// If not empty, it replaces the run's. Tensors that the run lacks get their start values, and the position
  /// table stays.
  std::string attention;
};

struct OpenedRun {
  std::unique_ptr<Transformer> model;
  /// The model may have more ids than this: spare slots, and last of all a masked model's extra id.
  std::shared_ptr<const Tokenizer> tokenizer;
};

/// Throws, naming the file, if the folder is no run, is damaged, or is of a newer format.
OpenedRun open_run(const std::string& folder, const RunOptions& options = {});

}  // namespace tacet
