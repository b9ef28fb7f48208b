// Internal: a model's weights at one moment, and their file.
#pragma once

#include <optional>

#include "nn/runs/run.h"

namespace tacet::internal {

struct Snapshot {
  std::map<std::string, Tensor> tensors;
  // A file that another program has rewritten may have lost these.
  std::optional<Index> steps;
  std::optional<double> valid_loss;

  /// Handles to the model's live values.
  static Snapshot of(const Transformer& model, std::optional<double> valid_loss = {});
  /// Values of its own, on the CPU.
  Snapshot copy() const;

  /// 16 hex digits from the names and values of weights that were loaded.
  std::string fingerprint() const;
  void save(const std::string& path) const;
  /// Throws, naming the file, unless it holds finite weights of just these parameters' sizes.
  static Snapshot load(const std::string& path, const Parameters& parameters);
};

/// The file of the run that holds these weights.
std::string weights_file(const std::string& folder, RunWeights weights);

/// A single number fits any shape: one τ for a layer serves each head.
inline bool weight_fits(const Shape& trained, const Shape& wanted) {
  return trained == wanted || trained.count() == 1;
}
/// Those of the trained weights that fit a model which may have another attention.
std::map<std::string, Tensor> fitting_weights(const Snapshot& trained, const Transformer& model);
/// Puts them under that model. What they lack stays as it is.
void transplant(const Snapshot& trained, const Transformer& model);

}  // namespace tacet::internal
