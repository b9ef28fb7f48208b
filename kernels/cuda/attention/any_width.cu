#include "kernels/cuda/attention/float_cores.h"
#include "kernels/cuda/attention/launch.h"

namespace tacet::kernels::TACET_GPU {

template void attend_with<FloatCores>(const Attention&, const AttentionGradients*, const Queue&);

}  // namespace tacet::kernels::TACET_GPU
