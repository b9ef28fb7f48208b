#include "kernels/cuda/attention/hopper/launch.h"

namespace tacet::kernels::TACET_GPU {

template <>
struct WarpgroupPlans<64> {
  static constexpr WarpgroupPlan forward{
      .warpgroups = 2, .resident_blocks = 2, .stages = 4, .stages_ahead = 2};
  static constexpr WarpgroupPlan backward_queries{
      .warpgroups = 1, .resident_blocks = 3, .stages = 3, .stages_ahead = 2};
  static constexpr WarpgroupPlan backward_keys{
      .warpgroups = 1, .resident_blocks = 2, .stages = 3, .stages_ahead = 2};
};

template bool attend_on_hopper<64>(const Attention&, const AttentionGradients*, const Queue&);

}  // namespace tacet::kernels::TACET_GPU
