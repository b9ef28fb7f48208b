#include "kernels/cuda/attention/launch.h"
#include "kernels/cuda/attention/tensor_cores.h"

namespace tacet::kernels::TACET_GPU {

template void attend_with<TensorCores<16>>(const Attention&, const AttentionGradients*, const Queue&);

}  // namespace tacet::kernels::TACET_GPU
