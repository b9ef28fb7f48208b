// What the kernels offer a back end. Each call queues its work and returns.
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/namespace.h"

namespace tacet::kernels::TACET_GPU {

/// Where the kernels of one call go, and where they get their working memory.
struct Queue {
  CudaStream stream;
  const Scratch& scratch;
  bool has_warpgroups = false;  // whether attention may take the kernels of attention/hopper/
  bool multiplies_bf16 = true;  // else attention in bf16 takes the f32 policy
};

void launch_f32_rows(CudaStream stream, const void* tag, const void* kernel, const Grid& grid);
void launch_bf16_rows(CudaStream stream, const void* tag, const void* kernel, const Grid& grid);

inline void launch_rows(CudaStream stream, const void* tag, const void* kernel, DType dtype,
                        const Grid& grid) {
  if (dtype == DType::bf16) {
    launch_bf16_rows(stream, tag, kernel, grid);
  } else {
    launch_f32_rows(stream, tag, kernel, grid);
  }
}

void launch_scatter(const Scatter& scatter, const Queue& queue);

/// Forward, or with `gradients` backward.
void launch_attention(const Attention& call, const AttentionGradients* gradients, const Queue& queue);

/// A whole source file with the kernels that are asked for. It exports `rule_kernel_N` for each RuleKernel N.
std::string source_of_rule(const RuleRequest& request);

/// Launches one of a CompiledRule's kernels, whose one argument is these bytes.
void launch_compiled(CudaStream stream, const void* kernel, const void* argument, std::size_t bytes,
                     Index blocks, int threads, int shared_bytes);

}  // namespace tacet::kernels::TACET_GPU
