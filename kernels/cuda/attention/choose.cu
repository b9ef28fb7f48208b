// Picks the mma policy for a call of attention. Forward and backward get the same, and so the same products.
#include <bit>
#include <stdexcept>

#include "kernels/cuda/attention/hopper/attend.h"
#include "kernels/cuda/attention/mask_blocks.h"
#include "kernels/cuda/entries.h"
#include "kernels/math/rule_table.h"

namespace tacet::kernels::TACET_GPU {

template <int width>
struct TensorCores;
struct FloatCores;

template <class Mma>
void attend_with(const Attention& call, const AttentionGradients* gradients, const Queue& queue);

ByteRows summarise_mask(const Attention& call, const Queue& queue) {
  const ByteRows& mask = call.mask;
  if (!mask) return {};
  const auto unless_repeated = [](Index stride, Index value) { return stride != 0 ? value : 0; };
  const Grid grid{mask.b_stride != 0 ? call.batch : 1, mask.h_stride != 0 ? call.heads : 1,
                  mask.t_stride != 0 ? ceil_div(call.queries, mask_block) : 1,
                  ceil_div(call.keys, mask_block)};
  const ByteRows blocks{
      queue.scratch(grid.size()), unless_repeated(mask.b_stride, grid.h * grid.t * grid.parts),
      unless_repeated(mask.h_stride, grid.t * grid.parts), unless_repeated(mask.t_stride, grid.parts)};
  launch(queue.stream, SummariseMask{mask, blocks, grid, call.queries, call.keys},
         ceil_div(grid.size(), SummariseMask::threads));
  return blocks;
}

/// 0 for the f32 policy.
static int tensor_core_width(DType dtype, Index width) {
  if (dtype != DType::bf16 || width > 128) return 0;
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(greater(width, 16))));
}

std::string source_of_rule(const std::string& printed, DType dtype, Index width) {
  const int cores = tensor_core_width(dtype, width);
  return "#include \"kernels/cuda/attention/float_cores.h\"\n"
         "#include \"kernels/cuda/attention/kernels.h\"\n"
         "#include \"kernels/cuda/attention/tensor_cores.h\"\n"
         "#include \"kernels/math/formula/printed_rule.h\"\n"
         "namespace tacet::kernels::formula {\n" +
         printed +
         "}\n"
         "using namespace tacet::kernels::TACET_GPU;\n"
         "using Rule = tacet::kernels::formula::PrintedRule<tacet::kernels::formula::Printed>;\n"
         "using Mma = " +
         (cores > 0 ? "TensorCores<" + std::to_string(cores) + ">" : "FloatCores") +
         ";\n"
         "static_assert(sizeof(Job) == " +
         std::to_string(sizeof(Job)) +
         ", \"the host lays a Job out otherwise\");\n"
         "TACET_EXPORT(rule_kernel_0, ForwardKernel<Rule, Mma>)\n"
         "TACET_EXPORT(rule_kernel_1, MergeSplits<Rule>)\n"
         "TACET_EXPORT(rule_kernel_2, BackwardQueriesKernel<Rule, Mma>)\n"
         "TACET_EXPORT(rule_kernel_3, BackwardKeysKernel<Rule, Mma>)\n";
}

void launch_attention(const Attention& call, const AttentionGradients* gradients, const Queue& queue) {
  if (call.queries > Index{1} << 28)  // places within a head are 32-bit numbers
    throw std::length_error("attention on the GPU takes at most 2^28 queries in a sequence");
  const bool has_irregular_lags =
      call.time && call.rule == rule_index<AdaptiveFilter<float>>;  // no other rule reads time
  const int width =
      has_irregular_lags ? 0 : tensor_core_width(call.dtype, greater(call.width, call.value_width));
#ifdef TACET_HAS_HOPPER_KERNELS
  if (queue.has_warpgroups && width == 64 && attend_on_hopper<64>(call, gradients, queue)) return;
  if (queue.has_warpgroups && width == 128 && attend_on_hopper<128>(call, gradients, queue)) return;
#endif
  switch (width) {
    case 16:
      return attend_with<TensorCores<16>>(call, gradients, queue);
    case 32:
      return attend_with<TensorCores<32>>(call, gradients, queue);
    case 64:
      return attend_with<TensorCores<64>>(call, gradients, queue);
    case 128:
      return attend_with<TensorCores<128>>(call, gradients, queue);
    default:
      return attend_with<FloatCores>(call, gradients, queue);
  }
}

}  // namespace tacet::kernels::TACET_GPU
