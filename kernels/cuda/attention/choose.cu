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
template <int width>
struct F16Cores;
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

/// The narrowest tensor-core policy that takes a head of this width.
static int tensor_core_width(Index width) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(greater(width, 16))));
}

static std::string name_of_policy(const RuleRequest& request) {
  const std::string width = "<" + std::to_string(tensor_core_width(request.width)) + ">";
  if (request.in_f16) return "F16Cores" + width;
  const bool has_tensor_cores = request.dtype == DType::bf16 && request.width <= widest_tensor_cores;
  return has_tensor_cores ? "TensorCores" + width : "FloatCores";
}

std::string source_of_rule(const RuleRequest& request) {
  const std::string rule = request.printed.empty() ? "decltype(rule_at<" + std::to_string(request.index) +
                                                         ">(RuleTable<float>{}))::type"
                                                   : "formula::PrintedRule<formula::Printed>";
  std::string source = R"(
#include "kernels/cuda/attention/f16_cores.h"
#include "kernels/cuda/attention/float_cores.h"
#include "kernels/cuda/attention/kernels.h"
#include "kernels/math/formula/printed_rule.h"
#include "kernels/math/rule_table.h"
using namespace tacet::kernels;
using namespace TACET_GPU;
)";
  source += "namespace tacet::kernels::formula {\n" + request.printed + "}\n";
  source += "using Rule = " + rule + ";\n";
  source += "using Mma = " + name_of_policy(request) + ";\n";
  source += "static_assert(sizeof(Job) == " + std::to_string(sizeof(Job)) + ", \"the host's Job differs\");";
  return source + R"(
TACET_EXPORT(rule_kernel_0, ForwardKernel<Rule, Mma>)
TACET_EXPORT(rule_kernel_1, MergeSplits<Rule, Mma>)
TACET_EXPORT(rule_kernel_2, BackwardQueriesKernel<Rule, Mma>)
TACET_EXPORT(rule_kernel_3, BackwardKeysKernel<Rule, Mma>)
)";
}

template <template <int> class Cores>
void attend_at(int width, const Attention& call, const AttentionGradients* gradients, const Queue& queue) {
  if (width == 16) return attend_with<Cores<16>>(call, gradients, queue);
  if (width == 32) return attend_with<Cores<32>>(call, gradients, queue);
  if (width == 64) return attend_with<Cores<64>>(call, gradients, queue);
  attend_with<Cores<128>>(call, gradients, queue);
}

void launch_attention(const Attention& call, const AttentionGradients* gradients, const Queue& queue) {
  if (call.queries > Index{1} << 28)  // places within a head are 32-bit numbers
    throw std::length_error("attention on the GPU takes at most 2^28 queries in a sequence");
  const int width = tensor_core_width(greater(call.width, call.value_width));
  if (call.compiled != nullptr && call.compiled->request.in_f16)
    return attend_at<F16Cores>(width, call, gradients, queue);
  const bool is_in_bf16 = call.dtype == DType::bf16 && queue.multiplies_bf16;
  const bool has_irregular_lags =
      call.time && call.rule == rule_index<AdaptiveFilter<float>>;  // no other rule reads time
  if (!is_in_bf16 || width > widest_tensor_cores || has_irregular_lags)
    return attend_with<FloatCores>(call, gradients, queue);
#ifdef TACET_HAS_HOPPER_KERNELS
  if (queue.has_warpgroups && width == 64 && attend_on_hopper<64>(call, gradients, queue)) return;
  if (queue.has_warpgroups && width == 128 && attend_on_hopper<128>(call, gradients, queue)) return;
#endif
  attend_at<TensorCores>(width, call, gradients, queue);
}

}  // namespace tacet::kernels::TACET_GPU
