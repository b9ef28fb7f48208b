// Internal: runs of elementwise steps, each as one kernel forward and one backward.
//
// A step by itself would read and write a whole tensor. In `v + sigmoid(g) * (e - v)` the four steps are one
// run, which reads v, g and e once and writes the result. Its backward pass is derived, and is one run too.
#pragma once

#include "engine/tape.h"
#include "kernels/math/rows/fused_map.h"
#include "ops/formula/language/graph.h"

namespace tacet::internal::formula {

bool is_elementwise(Op op);

class ElementwiseRun {
 public:
  /// `steps` are elementwise nodes, operands first. Only the last is used outside the run.
  ElementwiseRun(const Graph& graph, const std::vector<Id>& steps);

  /// The nodes whose values it reads.
  const std::vector<Id>& inputs() const { return inputs_; }
  /// The last step's value. The tensors have four axes and one wide type, and they broadcast.
  Tensor operator()(const std::vector<Tensor>& inputs) const;

 private:
  std::vector<Id> inputs_;
  std::vector<std::size_t> with_gradient_;  // the inputs to which backward's outputs belong
  std::shared_ptr<const kernels::FusedMap> forward_, backward_;
};

/// All the elementwise nodes that `result` needs, as runs, each under its last node. With `fuses` off, each
/// node is a run of its own.
std::map<Id, ElementwiseRun> elementwise_runs(const Graph& graph, Id result, const std::vector<Index>& widths,
                                              bool fuses);

}  // namespace tacet::internal::formula
