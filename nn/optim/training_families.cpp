#include "nn/optim/training_families.h"

#include "engine/graph.h"
#include "nn/optim/muon.h"
#include "ops/check/op_families.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

namespace tacet::internal {
namespace {

/// cuBLAS may use other kernels while a graph is captured.
Tensor products_in_a_graph(Side& side) {
  const Tensor x = detach(side.data({Side::rows, 64}));
  const Tensor weight = detach(side.weight({65, 64}));
  const Tensor bias = detach(side.weight({65}));
  const Tensor total = Tensor::zeros({Side::rows, 65}, side.dtype, side.device);
  Graph step(side.device, [&] { total.assign(total + linear(x, weight, bias)); });
  for (int turn = 0; turn < 3; ++turn) step();
  return total;
}

/// How far three steps move a matrix under Muon and another under AdamW. The last two are replayed.
Tensor optimisers_in_a_graph(Side& side) {
  Parameters parameters;
  const Parameter for_muon = parameters.add("for muon", {Side::rows, 40}, start_uniform(1), true);
  const Parameter for_adam = parameters.add("for adam", {Side::rows, 40}, start_uniform(1), true);
  parameters.initialise(0, side.device, side.dtype);
  const Tensor before = parameters.flat().copy();
  Muon muon(parameters, {.rate = 0.1, .warm_up = 2, .steps = 3}, {for_muon}, side.dtype);
  Graph step(side.device, [&] {
    backward(sum(square(for_muon.tensor()) + square(for_adam.tensor() - 2)));
    muon.step();
  });
  for (int turn = 0; turn < 3; ++turn) step();
  return parameters.flat() - before;
}

}  // namespace

void require_right_optimisers(Device device) {
  on_first_use(device, {}, [&] {
    require_right_ops(device, DType::f32);
    require_agreement("AdamW, Muon and graphs", DType::f32, optimisers_in_a_graph);
  });
}

void require_right_graphs(Device device, DType dtype) {
  on_first_use(device, {static_cast<Index>(dtype)}, [&] {
    require_right_ops(device, dtype);
    require_agreement("matrix products in a graph", dtype, products_in_a_graph);
  });
}

}  // namespace tacet::internal
