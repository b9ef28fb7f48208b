#pragma once

#include "nn/layers/layers.h"
#include "ops/attention/attend.h"

namespace tacet {

namespace internal {
struct LearnedTensor;
}

/// A variant together with its learned tensors (τ, a sink, filter widths, AFA's noises), at their start
/// values.
class LearnedAttention {
 public:
  struct Config {
    Index heads = 1, head_width = 0;
    Index length = 0;  // of a training window: `fourier` starts its centres by it
    bool decays = false;
    /// Start values that replace the usual ones, by tensor name, for the stored parameter: before its
    /// softplus, exponential, tanh or sigmoid.
    std::map<std::string, Start> starts;
    Index token_width = 0;   // of the tokens from which a formula's token values are made
    Index vocabulary = 0;    // for a formula's `embedding`
    Start projection_start;  // of a formula's `project`, as in LinearConfig
  };

  /// Declares parameters named `prefix` + the tensor's name.
  LearnedAttention(Parameters& parameters, const std::string& prefix, Variant variant, const Config& config);

  const Variant& variant() const { return variant_; }
  /// The variant after `step` training steps: under `warm`, p is still on its way up.
  Variant variant_at(Index step) const { return variant_.at_step(step); }
  /// The tensors as `attend` takes them, but for token values.
  std::map<std::string, Tensor> learned() const;

  /// `attend`, with the learned tensors filled in.
  Tensor operator()(AttentionInputs inputs, const AttentionOptions& options, Index step) const;
  /// The same, with a formula's token values made from `tokens`, [B, Tk, token_width], and from `earlier`.
  Tensor operator()(AttentionInputs inputs, const AttentionOptions& options, Index step, const Tensor& tokens,
                    const nn::EarlierLayers& earlier = {}) const;

  /// Those of a formula's `project`.
  std::vector<nn::Linear*> linears();

 private:
  struct Stored {
    Parameter parameter;
    Tensor (*from_stored)(const Tensor&);
    bool trains;
  };
  struct TokenMap {
    Parameter weight, bias;
  };
  struct Borrowed {
    bool is_from_first;
    int projection;
  };

  void add_tensor(Parameters& parameters, const std::string& prefix, const internal::LearnedTensor& tensor,
                  const Config& config);

  Variant variant_;
  Index heads_;
  std::map<std::string, Stored> stored_;
  std::map<std::string, TokenMap> token_maps_;
  std::map<std::string, nn::Linear> projections_;
  std::map<std::string, Parameter> embeddings_;
  std::map<std::string, Borrowed> borrowed_;
  std::string scheduled_option_;
  const ScheduledNumber* scheduled_ = nullptr;
};

}  // namespace tacet
