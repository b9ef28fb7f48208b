#pragma once

#include "nn/models/transformer.h"
#include "nn/optim/adamw.h"

namespace tacet {

namespace internal {
class TrainingStep;
}

/// [B, T] of i32 each. A target of `null_token` is not scored.
struct Batch {
  Tensor ids, targets;
  Tensor segment;  // optional, and as in Pass
};

/// `muon`: Muon for the blocks' matrices, and AdamW for the rest, at the same rate.
enum class Method { adamw, muon };

/// The model must be initialised, and outlive the optimiser.
std::unique_ptr<Optimiser> optimiser_for(Transformer& model, const AdamWConfig& config, Method method);

struct TrainerConfig {
  AdamWConfig optimiser;
  std::uint64_t seed = 0;  // of dropout
  Index accumulate = 1;    // a batch goes through the model in this many equal parts, to save memory
  bool plain = false;      // attention's reference, to compare with

  /// For data-parallel training: where this process's batches start within the whole batch, and a function
  /// that replaces a tensor's values with their mean over all processes.
  Index first_sequence = 0;
  std::function<void(const Tensor&)> average;

  Method method = Method::adamw;
  bool throws_on_divergence = true;  // false, for a loop that looks at each loss and gradient norm itself
};

/// Takes training steps. On the GPU a step is one CUDA graph: no allocation, and no wait for the host.
class Trainer {
 public:
  /// The model must be initialised, and outlive the trainer.
  Trainer(Transformer& model, TrainerConfig config);
  ~Trainer();
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// Forward, backward and update. Throws Diverged as Optimiser::step does.
  /// Returns the batch's loss, on the device, until the next step overwrites it.
  const Tensor& step(const Batch& batch);

  const Optimiser& optimiser() const { return *optimiser_; }

 private:
  Transformer& model_;
  bool throws_on_divergence_;
  std::unique_ptr<Optimiser> optimiser_;
  std::unique_ptr<internal::TrainingStep> step_;
};

}  // namespace tacet
