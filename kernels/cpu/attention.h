// Shares fused attention out among threads. The tiles themselves are in simd/.
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/threads.h"

namespace tacet::kernels {

void cpu_attend(ThreadPool& pool, const Attention& call, const Scratch& scratch);
void cpu_attend_backward(ThreadPool& pool, const Attention& call, const AttentionGradients& gradients,
                         const Scratch& scratch);

}  // namespace tacet::kernels
