#include "nn/runs/weights.h"

#include <charconv>
#include <cmath>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/safetensors.h"
#include "nn/runs/run_folder.h"
#include "ops/reduce.h"

namespace tacet::internal {
namespace {

template <class Number>
std::optional<Number> number_in_metadata(const Metadata& metadata, const std::string& name) {
  if (!metadata.contains(name)) return {};
  const std::string& text = metadata.at(name);
  Number value{};
  const bool read = std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
  return read && value >= 0 ? std::optional(value) : std::nullopt;
}

/// Other tensors are some other program's business.
bool is_weight_name(const std::string& name) {
  return name.starts_with("blocks.") || name.starts_with("norm.") || name == "positions" || name == "output";
}

}  // namespace

Snapshot Snapshot::of(const Transformer& model, std::optional<double> valid_loss) {
  return {model.parameters().tensors(), model.steps_trained(), valid_loss};
}

Snapshot Snapshot::copy() const {
  Snapshot own = *this;
  for (auto& [name, tensor] : own.tensors) tensor = tensor.copy(tensor.dtype(), Device::cpu);
  return own;
}

std::string Snapshot::fingerprint() const {
  Random hash(0);
  for (const auto& [name, tensor] : tensors) {
    const std::string_view bytes(static_cast<const char*>(tensor.data()),
                                 tensor.count() * size_of(tensor.dtype()));
    hash = hash.fork(name).fork(bytes);
  }
  return fmt::format("{:016x}", hash.word());
}

void Snapshot::save(const std::string& path) const {
  Metadata metadata;
  if (steps) metadata["steps"] = std::to_string(*steps);
  if (valid_loss) metadata["valid_loss"] = fmt::format("{}", *valid_loss);  // reads back exactly
  save_tensors(path, tensors, metadata);
}

Snapshot Snapshot::load(const std::string& path, const Parameters& parameters) {
  const std::map<std::string, Shape> wanted = parameters.shapes();
  const Metadata metadata = load_metadata(path);
  Snapshot found{load_tensors(path), number_in_metadata<Index>(metadata, "steps"),
                 number_in_metadata<double>(metadata, "valid_loss")};
  const auto insist = [&](bool holds, const std::string& name, const std::string& fault) {
    require(holds, "'{}' does not fit its config.json: the weight '{}' {}; restore the run from a copy", path,
            name, fault);
  };
  for (const auto& [name, shape] : wanted) {
    insist(found.tensors.contains(name), name, "is missing");
    const Tensor& tensor = found.tensors.at(name);
    insist(tensor.shape() == shape, name, fmt::format("has shape {}, not {}", tensor.shape(), shape));
    insist(is_float(tensor.dtype()), name, "holds integers");
    require(std::isfinite(sum(tensor.dtype() == DType::bf16 ? cast(tensor, DType::f32) : tensor).item()),
            "'{}' is damaged: the weight '{}' is not finite; restore the run from a copy", path, name);
  }
  for (const auto& [name, tensor] : found.tensors)
    insist(wanted.contains(name) || !is_weight_name(name), name, "has no place in the model");
  return found;
}

std::string weights_file(const std::string& folder, RunWeights weights) {
  std::string latest = run_file(folder, run_files::latest), best = run_file(folder, run_files::best);
  if (weights == RunWeights::latest || !path_exists(best)) return latest;
  // A run that halted between two validations has validated its latest weights too.
  const auto loss = [](const std::string& path) {
    return number_in_metadata<double>(load_metadata(path), "valid_loss");
  };
  const std::optional<double> latest_loss = loss(latest), best_loss = loss(best);
  return latest_loss && best_loss && *latest_loss < *best_loss ? latest : best;
}

std::map<std::string, Tensor> fitting_weights(const Snapshot& trained, const Transformer& model) {
  std::map<std::string, Tensor> fitting;
  for (const auto& [name, shape] : model.parameters().shapes()) {
    if (!trained.tensors.contains(name)) continue;
    const Tensor& old = trained.tensors.at(name);
    if (weight_fits(old.shape(), shape)) fitting[name] = old;
  }
  return fitting;
}

void transplant(const Snapshot& trained, const Transformer& model) {
  const std::map<std::string, Tensor> live = model.parameters().tensors();
  for (const auto& [name, values] : fitting_weights(trained, model)) live.at(name).assign(values);
}

}  // namespace tacet::internal
