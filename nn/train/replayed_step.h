// Internal: a training step as the GPU wants it: the same kernels on the same memory every time, so that it
// can be captured once and replayed. Whatever changes from step to step is copied into tensors that stay put.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/graph.h"
#include "engine/tensor.h"
#include "ops/attention/variant.h"

namespace tacet::internal {

using NamedTensors = std::map<std::string, Tensor>;

/// All that a step may depend on, beside the weights.
struct StepInputs {
  NamedTensors batch;  // on the device
  Index step = 0;  // counted from 0. It may choose kernels as `warm` does, but must be no kernel's argument.
  Tensor warm_step;  // the same as one i32 on the device, while any variant warms up; see AttentionOptions
};

class ReplayedStep {
 public:
  /// `work` uses attention of these variants, and obeys the rules of a Graph.
  ReplayedStep(Device device, const std::vector<Variant>& variants,
               std::function<void(const StepInputs&)> work);
  ReplayedStep(const ReplayedStep&) = delete;
  ReplayedStep& operator=(const ReplayedStep&) = delete;

  /// A batch of new shapes is captured anew, and so is the first step after a variant has warmed up.
  /// Without `may_replay` the work is simply done.
  void operator()(Index step, const NamedTensors& batch, bool may_replay = true);

  bool is_warming(Index step) const { return variants_warming(step) > 0; }

 private:
  Index variants_warming(Index step) const;
  bool fits(Index step, const NamedTensors& batch) const;

  Device device_;
  std::vector<Index> warm_ends_;
  std::function<void(const StepInputs&)> work_;
  StepInputs inputs_;
  std::optional<Graph> graph_;
};

}  // namespace tacet::internal
