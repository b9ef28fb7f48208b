#include "kernels/cuda/attention/hopper/launch.h"

namespace tacet::kernels::TACET_GPU {

template <>
struct WarpgroupPlans<128> {
  static constexpr WarpgroupPlan forward{
      .warpgroups = 3, .resident_blocks = 1, .stages = 4, .stages_ahead = 2};
  static constexpr WarpgroupPlan backward_queries{
      .warpgroups = 2, .resident_blocks = 1, .stages = 4, .stages_ahead = 2};
  static constexpr WarpgroupPlan backward_keys{
      .warpgroups = 2, .resident_blocks = 1, .stages = 4, .stages_ahead = 2};
};

template bool attend_on_hopper<128>(const Attention&, const AttentionGradients*, const Queue&);

}  // namespace tacet::kernels::TACET_GPU
