// The host's side of F16Cores. The kernels that it launches come from NVRTC.
#include "kernels/cuda/attention/f16_cores.h"
#include "kernels/cuda/attention/launch.h"

namespace tacet::kernels::TACET_GPU {

template void attend_with<F16Cores<16>>(const Attention&, const AttentionGradients*, const Queue&);
template void attend_with<F16Cores<32>>(const Attention&, const AttentionGradients*, const Queue&);
template void attend_with<F16Cores<64>>(const Attention&, const AttentionGradients*, const Queue&);
template void attend_with<F16Cores<128>>(const Attention&, const AttentionGradients*, const Queue&);

}  // namespace tacet::kernels::TACET_GPU
