#include "nn/layers/rounded_weights.h"

namespace tacet::internal {

RoundedWeights::RoundedWeights(const Parameters& parameters, DType dtype) {
  const Tensor& flat = parameters.flat();
  if (dtype != DType::bf16 || !flat) return;
  const Tensor rounded = flat.copy(dtype, flat.device());
  weights_ = parameters.tensors();
  for (const auto& [name, weight] : weights_) {
    const Index first = static_cast<const float*>(weight.data()) - static_cast<const float*>(flat.data());
    set_rounded_weight(weight, rounded.strided(weight.shape(), weight.strides(), first));
  }
}

RoundedWeights::~RoundedWeights() {
  for (const auto& [name, weight] : weights_) set_rounded_weight(weight, {});
}

}  // namespace tacet::internal
