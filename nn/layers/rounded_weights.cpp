#include "nn/layers/rounded_weights.h"

#include <algorithm>
#include <bit>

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

bool loses_nothing_in_bf16(const Parameters& parameters) {
  const Tensor& flat = parameters.flat();
  if (!flat || flat.device() != Device::cpu || flat.dtype() != DType::f32) return false;
  const auto* first = static_cast<const float*>(flat.data());
  return std::all_of(first, first + flat.count(),
                     [](float x) { return (std::bit_cast<std::uint32_t>(x) & 0xFFFFU) == 0; });
}

}  // namespace tacet::internal
