// Shares fused attention out among threads. The tiles themselves are in target/.
#pragma once

#include "kernels/backend.h"

namespace tacet::kernels {

void cpu_attend(const Attention& call, const Scratch& scratch);
void cpu_attend_backward(const Attention& call, const AttentionGradients& gradients, const Scratch& scratch);

}  // namespace tacet::kernels
