// Internal: every weight of a model rounded to bf16 in one launch, where each product would round its own.
#pragma once

#include "nn/layers/parameters.h"

namespace tacet::internal {

/// For as long as it lives, products use its copy; so the weights must not change meanwhile.
/// It does nothing unless `dtype` is narrower than the weights.
class RoundedWeights {
 public:
  RoundedWeights(const Parameters& parameters, DType dtype);
  ~RoundedWeights();
  RoundedWeights(const RoundedWeights&) = delete;
  RoundedWeights& operator=(const RoundedWeights&) = delete;

 private:
  std::map<std::string, Tensor> weights_;
};

/// Whether they are f32 on the CPU, yet all numbers that bf16 holds exactly, as a pretrained model's often
/// are.
bool loses_nothing_in_bf16(const Parameters& parameters);

}  // namespace tacet::internal
