// Picks the mma policy for a call of attention. Forward and backward get the same, and so the same products.
#include <stdexcept>

#include "kernels/cuda/entries.h"
#include "kernels/math/rule_table.h"

namespace tacet::kernels::TACET_GPU {

template <int width>
struct TensorCores;
struct FloatCores;

template <class Mma>
void attend_with(const Attention& call, const AttentionGradients* gradients, const Queue& queue);

void launch_attention(const Attention& call, const AttentionGradients* gradients, const Queue& queue) {
  if (call.queries > Index{1} << 28)  // places within a head are 32-bit numbers
    throw std::length_error("attention on the GPU takes at most 2^28 queries in a sequence");
  const Index width = greater(call.width, call.value_width);
  const bool has_irregular_lags =
      call.time && call.rule == rule_index<AdaptiveFilter<float>>;  // no other rule reads time
  if (call.dtype != DType::bf16 || width > 128 || has_irregular_lags)
    return attend_with<FloatCores>(call, gradients, queue);
  if (width > 64) return attend_with<TensorCores<128>>(call, gradients, queue);
  if (width > 32) return attend_with<TensorCores<64>>(call, gradients, queue);
  if (width > 16) return attend_with<TensorCores<32>>(call, gradients, queue);
  attend_with<TensorCores<16>>(call, gradients, queue);
}

}  // namespace tacet::kernels::TACET_GPU
