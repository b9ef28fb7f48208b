// Launches Hopper's attention kernels. Each width is instantiated in a file of its own.
#pragma once

#include "kernels/cuda/attention/hopper/attend.h"
#include "kernels/cuda/attention/hopper/warpgroup_cores.h"
#include "kernels/cuda/attention/launch.h"

namespace tacet::kernels::TACET_GPU {

/// Has a WarpgroupPlan for each kernel: `forward`, `backward_queries` and `backward_keys`.
template <int width>
struct WarpgroupPlans;

/// A rule that searches or reads lags spends its time outside the products, and needs too many registers.
template <class Rule>
inline constexpr bool suits_warpgroups = !Rule::searches && !Rule::balances && Rule::lag_values == 0;

/// Whether the copy engine can read it: it wants whole chunks, and no axis that repeats.
inline bool is_in_chunks(const MappedTensor& tensor) {
  const auto steps_in_chunks = [](Index stride, Index size) {
    return size == 1 || (stride > 0 && stride % 8 == 0);
  };
  const Rows& rows = tensor.rows;
  return reinterpret_cast<std::uintptr_t>(rows.data) % 16 == 0 && tensor.width % 8 == 0 &&
         steps_in_chunks(rows.b_stride, tensor.batch) && steps_in_chunks(rows.h_stride, tensor.heads) &&
         steps_in_chunks(rows.t_stride, tensor.length);
}

inline bool is_in_chunks(const Attention& call, const AttentionGradients* gradients) {
  const auto by_query = [&](const Rows& rows, Index width) {
    return is_in_chunks({rows, call.batch, call.heads, call.queries, width});
  };
  const auto by_key = [&](const Rows& rows, Index width) {
    return is_in_chunks({rows, call.batch, call.key_heads, call.keys, width});
  };
  if (!by_query(call.q, call.width) || !by_key(call.k, call.width) || !by_key(call.v, call.value_width))
    return false;
  if (gradients == nullptr)
    return by_query(call.y, call.value_width) && (!call.y_rest || by_query(call.y_rest, call.value_width));
  return by_query(gradients->dy, call.value_width) && by_query(gradients->dq, call.width) &&
         by_key(gradients->dk, call.width) && by_key(gradients->dv, call.value_width);
}

template <int width>
bool attend_on_hopper(const Attention& call, const AttentionGradients* gradients, const Queue& queue) {
  const bool is_built_in = call.rule != mlp_rule && call.compiled == nullptr;
  const bool fills_a_warpgroup = call.queries >= box_side;
  if (!is_built_in || !fills_a_warpgroup || !is_in_chunks(call, gradients)) return false;
  using Plans = WarpgroupPlans<width>;
  bool is_queued = false;
  with_rule<float>(call.rule, [&](auto tag) {
    using Rule = typename decltype(tag)::type;
    if constexpr (suits_warpgroups<Rule>) {
      const Rule rule(call.settings);
      if (gradients == nullptr) {
        launch_forward<WarpgroupCores<width, Plans::forward>>(call, rule, queue);
        is_queued = true;
      } else if constexpr (has_backward<Rule>) {
        launch_backward<WarpgroupCores<width, Plans::backward_queries>,
                        WarpgroupCores<width, Plans::backward_keys>>(call, rule, *gradients, queue);
        is_queued = true;
      }
    }
  });
  return is_queued;
}

}  // namespace tacet::kernels::TACET_GPU
